// The controls for FiftyOne's enlarged sample. A key applies to the clicked boxes, or to the picture's only ear.
import { Refusal, isLastActionAmong, takeBack, willBeDecided, wordFor } from "./actions.js";
import { decideInGrid } from "./grid.js";
import { enlarged, visibleEars } from "./lookers.js";
import { session } from "./session.js";
import { CLEAR, CONFIRM_AUDITED, EAR_LABELS, counted } from "./words.js";

const idsOf = (ears) => ears.map((ear) => ear.ear_id);

export function enlargedControls({ sampleId, clickedLabels, unclick }) {
  const looker = enlarged();
  const isLoaded = Boolean(looker?.loaded) && looker.sample.id === sampleId;
  const ears = isLoaded ? visibleEars(looker) : [];
  const shown = idsOf(ears);
  const clicked = idsOf(ears.filter((ear) => clickedLabels.has(ear.id ?? ear._id)));
  const targets = shown.length === 1 ? shown : clicked;
  const onlyCard = targets.length === 1 ? session.cards.get(targets[0]) : null;
  const isDecided = (id) => willBeDecided(id, session.cards.get(id).reviewed);
  const undoClears = targets.some(isDecided) && !isLastActionAmong(targets);

  function act(word) {
    if (!isLoaded) throw new Refusal("The picture was not on screen yet.");
    if (word === "undo" && !undoClears) {
      if (!isLastActionAmong(shown)) throw new Refusal("Your last action was not in this picture. Click a box to clear its decisions.");
      takeBack(shown);
    } else if (targets.length) {
      decideInGrid(targets, onlyCard ? wordFor(onlyCard, word) : word);
    } else if (word === "confirm") {
      decideInGrid(shown, word);
    } else {
      throw new Refusal("Click the box of the ear that you mean.");
    }
    unclick();
  }
  const labels = { ...EAR_LABELS };
  if (undoClears) labels.undo = CLEAR;
  if (!targets.length) labels.confirm = "Confirm all";
  if (onlyCard?.is_audited) labels.confirm = CONFIRM_AUDITED;
  return { labels, target: shown.length === 1 && !clicked.length ? "this ear" : `${counted(clicked.length, "ear")} clicked`, act };
}
