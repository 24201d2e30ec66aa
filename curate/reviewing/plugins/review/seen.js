// When each ear, sheet or pair was first on screen with its pictures. A key pressed before then cannot have meant it.
import { Refusal } from "./actions.js";
import { update } from "./session.js";

const firstSeen = new Map(); // by the id of what was shown: a time, on the clock of an event's `timeStamp`

/** Note the frame in which `id` is first drawn with its pictures, and return whether keys can apply to it now. */
export function useSeen(id, isLoaded) {
  React.useLayoutEffect(() => {
    if (!isLoaded || firstSeen.has(id)) return;
    const frame = requestAnimationFrame(() => {
      firstSeen.set(id, performance.now());
      update();
    });
    return () => cancelAnimationFrame(frame);
  }, [id, isLoaded]);
  return isLoaded && firstSeen.has(id);
}

/** Refuse a key that was pressed at `time`, unless `id` could be seen by then. */
export function requireSeen(id, isLoaded, time) {
  if (!(isLoaded && firstSeen.get(id) <= time)) throw new Refusal("The pictures were not on screen yet.");
}
