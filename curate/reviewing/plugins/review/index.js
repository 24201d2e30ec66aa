// FiftyOne runs this file as a plain script. It registers the panel and the bar, whose modules load when first shown.
(() => {
  const { registerComponent, PluginComponentType } = window.__fop__;
  const { Operator, OperatorConfig, registerOperator, types } = window.__foo__;
  const beside = (name) => new URL(name, document.currentScript.src).href;

  const lazily = (module) => {
    const Component = React.lazy(() => import(module));
    return () => React.createElement(React.Suspense, null, React.createElement(Component));
  };

  // The header is the one place that is always on the page, so the bar is mounted from there.
  class DecisionBar extends Operator {
    get config() {
      return new OperatorConfig({ name: "decision_bar", label: "Decision bar", unlisted: true });
    }
    async resolvePlacement() {
      return new types.Placement(types.Places.HEADER_ACTIONS, new types.ComponentView("earcurate_bar"));
    }
    async execute() {}
  }

  registerComponent({
    name: "earcurate_review",
    label: "Review",
    type: PluginComponentType.Panel,
    component: lazily(beside("panel.js")),
  });
  registerComponent({ name: "earcurate_bar", type: PluginComponentType.Component, component: lazily(beside("bar.js")) });
  registerOperator(DecisionBar, "@earcurate/review");

  import(beside("lookers.js")); // before the first tile is drawn
  document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href: beside("style.css") }));
  localStorage.setItem("fiftyone-enterprise-tooltip-seen", "true"); // that advertisement would cover the controls
})();
