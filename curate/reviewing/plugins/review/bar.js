// The bar along the bottom of the window: the two tabs, a button for each key, what became of the keys, and the progress.
import { controls, press } from "./keys.js";
import { Button, h } from "./parts.js";
import { REVIEW, SAMPLES, go, session, stay, update } from "./session.js";
import { KEYS, SIDES, counted, withCommas } from "./words.js";

function progressInWords({ decided, queued, in_run, is_audit }) {
  const [done, all, run] = [decided, queued, in_run].map(withCommas);
  return is_audit ? `Audit: ${done} of ${all} judged` : `${done} of ${all} decided · the run has ${run}`;
}

/** The latest action that could not be saved. It stays until the reviewer has gone to its ears. */
function Failure() {
  const [{ text, place }, ...earlier] = session.failures;
  function show() {
    update({ failures: earlier });
    go(place);
  }
  const more = earlier.length > 0 && ` (and ${withCommas(earlier.length)} more)`;
  return h("span", { role: "alert" }, h(Button, { onClick: show }, "Show"), text, more);
}

function Outcomes() {
  const { unsaved, lastSaved, failures, refusal } = session;
  return h(
    "div",
    { className: "ec-outcome" },
    h("span", { role: "status" }, unsaved.length ? `Saving ${counted(unsaved.length, "key")}…` : lastSaved),
    failures.length > 0 && h(Failure),
    refusal && h("span", { role: "alert" }, refusal.keys.length > 0 && `Not applied: ${refusal.keys.join(", ")}. `, refusal.reason),
  );
}

export function Bar() {
  const { progress, place } = session;
  const { labels, target } = controls();
  const tabButton = (tab) => h(Button, { key: tab, role: "tab", "aria-selected": tab === place.tab, onClick: () => stay({ tab }) }, tab);
  const keyButton = ([word, label]) =>
    h(Button, { key: word, className: word, "aria-label": label, onClick: (event) => press(word, event.timeStamp) }, h("kbd", null, KEYS[word][0]), label);
  return h(
    "div",
    { className: "ec-bar", onClick: (event) => event.stopPropagation() },
    progress && h("progress", { value: progress.decided, max: progress.queued }),
    h("div", { className: "ec-buttons" }, h("div", { role: "tablist" }, [REVIEW, SAMPLES].map(tabButton)), Object.entries(labels).map(keyButton)),
    h(Outcomes),
    h("div", { className: "ec-notes" }, h("span", null, SIDES), h("span", null, `Applies to ${target}`, progress && ` · ${progressInWords(progress)}`)),
  );
}
