// The review's own part of the page: the Review tab and the bar. The Review tab lies over FiftyOne's App, which stays
// as it is underneath, with its filters and its scroll position.
import { Bar } from "./bar.js";
import { listenToKeys } from "./keys.js";
import { QUEUE, openList } from "./lists.js";
import { Panel } from "./panel.js";
import { h } from "./parts.js";
import { connect } from "./server.js";
import { REVIEW, session, useSession } from "./session.js";

function Stopped() {
  return h(
    "div",
    { className: "ec-cover" },
    h("h2", null, "The review has stopped"),
    h("p", null, "Run ", h("code", null, "curate review"), " again, and this page comes back by itself."),
    h("p", null, "If it runs on another machine, check your ssh tunnel."),
  );
}

function Front() {
  if (session.isOffline) return h(Stopped);
  if (!session.place.list) return h("div", { className: "ec-cover" }, "Loading the queue…");
  return session.place.tab === REVIEW && h(Panel);
}

function Page() {
  useSession();
  return h(React.Fragment, null, h(Front), h(Bar));
}

const root = Object.assign(document.createElement("div"), { className: "ec-page" });
ReactDOM.createRoot(document.body.appendChild(root)).render(h(Page));
listenToKeys();
connect(() => openList(QUEUE));
