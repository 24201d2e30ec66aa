// Hand each key, or click on its button, to the controls of what is in front. A key is applied or visibly refused.
//
// Controls are worked out from the session at each key. They have `labels`, by the word of each key that applies;
// `target`, which says what those apply to; and `act(word, time)`, which may throw a Refusal.
import { Refusal } from "./actions.js";
import { enlargedControls } from "./enlarged.js";
import { gridControls } from "./grid.js";
import { MODES } from "./panel.js";
import { REVIEW, session, update } from "./session.js";
import { EAR_LABELS, KEYS } from "./words.js";

const MIN_REFUSAL_MS = 3000; // a refusal stays on screen at least this long, whatever keys follow
const MAX_REFUSED_KEYS_SHOWN = 5;
const TAKES_ALL_KEYS = "input:not([type=checkbox]), textarea, select, [contenteditable], .MuiModal-root";
const TAKES_ENTER = "button, a[href], [role=button], [role=combobox], [role=tab]";
const FIFTYONE_MENU = "[data-cy=popout]"; // it opens without taking the focus

function refusing(reason) {
  const act = () => {
    throw new Refusal(reason);
  };
  return { labels: EAR_LABELS, target: "no ear", act };
}

/** Return the controls of what is on screen now. */
export function controls() {
  const { isOffline, place, grid } = session;
  if (isOffline) return refusing("The review has stopped.");
  if (!place.list) return refusing("The queue was still loading.");
  if (place.tab === REVIEW) return MODES[place.mode].controls();
  if (!grid) return refusing("The grid was still loading.");
  return grid.enlarged ? enlargedControls(grid.enlarged) : gridControls(grid);
}

/** Apply the key of this word, which was pressed at `time`, or say why not. */
export function press(word, time) {
  const recent = session.refusal && time - session.refusal.time < MIN_REFUSAL_MS ? session.refusal : null;
  try {
    const { labels, act } = controls();
    if (!labels[word]) throw new Refusal("That key does nothing here.");
    act(word, time);
    update({ refusal: recent });
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    const keys = [...(recent?.keys ?? []), KEYS[word][0]].slice(-MAX_REFUSED_KEYS_SHOWN);
    update({ refusal: { keys, reason: error.message, time } });
  }
}

/** Return whether a key belongs to a field, a menu or a button that has the focus, or to one of FiftyOne's shortcuts. */
function isMeantForAnother({ target, ctrlKey, metaKey, altKey }, word) {
  const isInGrid = session.place.tab !== REVIEW;
  if (ctrlKey || metaKey || altKey || target.closest(TAKES_ALL_KEYS)) return true;
  if (word === "confirm" && (target.closest(TAKES_ENTER) || (isInGrid && document.querySelector(FIFTYONE_MENU)))) return true;
  return isInGrid && !EAR_LABELS[word];
}

export function listenToKeys() {
  function onKey(event) {
    const word = Object.keys(KEYS).find((word) => KEYS[word].some((key) => key.toLowerCase() === event.key?.toLowerCase()));
    if (!word || isMeantForAnother(event, word)) return;
    event.preventDefault();
    event.stopPropagation();
    if (!event.repeat) press(word, event.timeStamp);
  }
  // FiftyOne's shortcuts would act on its hidden App, and take Enter from the review's buttons.
  function keepFromFiftyOne(event) {
    if (session.place.tab === REVIEW || event.target.closest(".ec-page")) event.stopPropagation();
  }
  addEventListener("keydown", onKey, true);
  document.body.addEventListener("keydown", keepFromFiftyOne);
}
