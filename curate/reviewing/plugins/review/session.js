// All that this browser tab knows: its copy of the review session, and where its reviewer is. The page is drawn from
// this alone, before the next key is handled. So a key that reads it finds what is on screen.

export const REVIEW = "Review";
export const SAMPLES = "Samples";

export const session = {
  // From the server:
  version: 0,
  cards: new Map(), // by ear_id
  best: new Map(), // by subject: its best ears, as { ear_id, side }
  queue: [], // ear ids
  listed: [], // the ids of the grid's ears: the queue, and ears that were decided earlier
  views: [], // as { name, is_of_photos }
  subjects: [],
  pairs: [],
  progress: null,
  taken: new Set(), // the ids of the ears that other tabs hold
  isOffline: false,

  // This tab's own:
  place: {
    tab: REVIEW,
    mode: "one", // or sheet, or pairs
    list: null, // { name, earIds }, and `subject` for a subject's ears
    at: 0, // a position in the list
    pairAt: 0,
    selected: [], // the ids of the ears that are selected in a sheet
    isChosen: true, // whether the reviewer has gone here, as opposed to being moved on by a decision
    cameFrom: null, // the place from which a key led here
  },
  held: [], // the ids of the ears that this tab shows or will show next
  grid: null, // what is selected in FiftyOne's App; see grid-link.js
  unsaved: [], // the actions that are on their way to the disk, oldest first
  lastSaved: "",
  failures: [], // the actions that could not be saved, latest first, as { text, place }
  refusal: null, // { keys, reason, time }
};

let renders = 0;
const watchers = new Set();

/** Apply these changes to the session, and render the components that use it again. */
export function update(changes = {}) {
  Object.assign(session, changes);
  renders += 1;
  watchers.forEach((watcher) => watcher());
}

/** Call `watcher` after each update, and return a function that ends that. */
export function watch(watcher) {
  watchers.add(watcher);
  return () => watchers.delete(watcher);
}

/** Render the calling component again after each update; with `read`, only if its result changes. Return that result. */
export const useSession = (read = () => renders) => React.useSyncExternalStore(watch, read);

/** Show why something that is not a key cannot be done. */
export const complain = (reason) => update({ refusal: { keys: [], reason, time: performance.now() } });

/** Change the place, but keep its ears and the way back. */
export const stay = (changes) => update({ place: { ...session.place, ...changes } });

/** Move to another place. What was selected in a sheet is unselected. */
export const go = (changes) => stay({ isChosen: true, cameFrom: null, ...changes, selected: [] });

/** Move on through a list, perhaps past ears that need no decision from this tab. */
export const goOn = (changes) => go({ ...changes, cameFrom: session.place });

/** Return to the place from which a key led here; or if there is none, make these changes. */
export const goBack = (changes) => go({ ...(session.place.cameFrom ?? changes), isChosen: true });
