// FiftyOne runs this file as a plain script. It starts the review's own page, and links that to FiftyOne's grid.
(() => {
  const { registerComponent, PluginComponentType } = window.__fop__;
  const { Operator, OperatorConfig, registerOperator, types } = window.__foo__;
  const beside = (name) => new URL(name, document.currentScript.src).href;

  // The header is the one place that is always on FiftyOne's page, so the link is mounted from there.
  class GridLinkPlacement extends Operator {
    get config() {
      return new OperatorConfig({ name: "grid_link", label: "Grid link", unlisted: true });
    }
    async resolvePlacement() {
      return new types.Placement(types.Places.HEADER_ACTIONS, new types.ComponentView("earcurate_grid_link"));
    }
    async execute() {}
  }
  const linkModule = beside("grid-link.js");
  const GridLink = React.lazy(() => import(linkModule));
  const component = () => React.createElement(React.Suspense, null, React.createElement(GridLink));
  registerComponent({ name: "earcurate_grid_link", type: PluginComponentType.Component, component });
  registerOperator(GridLinkPlacement, "@earcurate/review");

  // The first tiles may be drawn before lookers.js has arrived, so their lookers are tracked from here.
  const { prototype } = window.__fol__.ImageLooker;
  const { loadSample, destroy } = prototype;
  const live = (window.earcurateLookers = new Set());
  prototype.loadSample = function (...given) {
    live.add(this);
    return loadSample.apply(this, given);
  };
  prototype.destroy = function () {
    live.delete(this);
    return destroy.call(this);
  };

  document.head.append(Object.assign(document.createElement("link"), { rel: "stylesheet", href: beside("style.css") }));
  localStorage.setItem("fiftyone-enterprise-tooltip-seen", "true"); // that advertisement would cover the controls
  import(beside("page.js"));
})();
