// What this tab's reviewer has done. An action names its ears at the moment of its key. The screen moves on at once,
// and the actions are saved in the order of their keys. Nothing shows as decided before it is on disk.
import { inTurn, send } from "./server.js";
import { go, session, update } from "./session.js";
import { counted } from "./words.js";

const MAX_UNSAVED_ACTIONS = 20; // the most that a broken connection can cost

/** A key that cannot be applied. Its message tells the reviewer why. */
export class Refusal extends Error {}

/**
 * The actions that U can take back, oldest first. Each has:
 *
 * - `word`, such as "reject", and the `ids` of its ears or of its pair;
 * - `place`, where those can be seen;
 * - `save` and `revert`, which send a request and resolve to its result in words.
 */
const history = [];

/** Save an action after those before it. */
function enqueue(action) {
  if (session.unsaved.length >= MAX_UNSAVED_ACTIONS) throw new Refusal("Wait for your earlier keys to be saved.");
  update({ unsaved: [...session.unsaved, action] });
  inTurn(async () => {
    try {
      update({ lastSaved: `Saved: ${action.word}, ${await action.save()}.` });
    } catch (error) {
      const failure = { text: `Not saved: ${action.word}. ${error.message}`, place: action.place };
      update({ lastSaved: "", failures: [failure, ...session.failures] });
    }
    update({ unsaved: session.unsaved.slice(1) });
  });
}

/** Save an action, and add it to this tab's history. */
export function perform(action) {
  enqueue(action);
  history.push(action);
}

/** Take back this tab's last action, and go to its ears unless they are all among `idsInView`. */
export function takeBack(idsInView = []) {
  const action = history.at(-1);
  if (!action) throw new Refusal("This tab has nothing to take back.");
  enqueue({ ...action, word: "undo", save: action.revert });
  history.pop();
  if (!action.ids.every((id) => idsInView.includes(id))) go({ ...action.place, isChosen: false });
}

/** Return whether this tab's last action was on some of these ears or pairs, and on no others. */
export const isLastActionAmong = (ids) => Boolean(history.at(-1)?.ids.every((id) => ids.includes(id)));

/** Return the word of the last action on an ear or a pair that is not yet saved, or undefined. */
export const unsavedWord = (id) => session.unsaved.findLast(({ ids }) => ids.includes(id))?.word;

/** Return whether an ear or a pair will be decided once this tab's actions are saved. */
export const willBeDecided = (id, isDecidedNow) => (unsavedWord(id) ? unsavedWord(id) !== "undo" : isDecidedNow);

/** Save a decision on these ears. `place` is where they can be seen. */
export function decide(ids, word, place = session.place) {
  const settled = ids.filter((id) => !unsavedWord(id));
  const shown_statuses = Object.fromEntries(settled.map((id) => [id, session.cards.get(id).status]));
  let saved = { count: 0 };
  async function save() {
    saved = await send("decide", { ear_ids: ids, word, shown_statuses });
    return counted(saved.count, "ear");
  }
  async function revert() {
    const restored = saved.count ? (await send("take_back", { action: saved.action })).ear_ids.length : 0;
    if (restored < saved.count) throw new Error(`Someone else has since decided ${counted(saved.count - restored, "ear")}.`);
    return counted(restored, "ear");
  }
  perform({ word, ids, place, save, revert });
}

/** Return the word to save for a key on one ear. In an audit, Enter says that the ear is the subject's, even after an X. */
export const wordFor = (card, word) => (word === "confirm" && card.is_audited ? "keep" : word);

addEventListener("beforeunload", (event) => session.unsaved.length && event.preventDefault());
