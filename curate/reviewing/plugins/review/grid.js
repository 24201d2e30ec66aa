// The controls for FiftyOne's own grid. A key applies to the ticked tiles, and Enter to those that are wholly in view.
import { Refusal, decide, takeBack } from "./actions.js";
import { FROM_GRID } from "./lists.js";
import { tilesInView, tilesOf, visibleEars } from "./lookers.js";
import { REVIEW, session } from "./session.js";
import { CLEAR, CONFIRM_REST, EAR_LABELS, counted } from "./words.js";

/** Return the ids of the ears that these lookers show. */
const idsIn = (lookers) => [...new Set(lookers.flatMap(visibleEars).map((ear) => ear.ear_id))];

/** Save a decision that was made in FiftyOne's App. Its tiles may be gone when it is taken back, so its place is a sheet. */
export function decideInGrid(earIds, word) {
  if (!earIds.length) throw new Refusal("No ear is to be seen there.");
  decide(earIds, word, { ...session.place, tab: REVIEW, mode: "sheet", list: { name: FROM_GRID, earIds }, at: 0, cameFrom: null });
}

export function gridControls({ ticked, untick }) {
  const tiles = tilesOf(ticked);

  function act(word) {
    if (word === "undo" && !ticked.size) return takeBack(idsIn(tilesInView({ wholly: false })));
    if (word === "confirm") {
      if (ticked.size) throw new Refusal("Decide on the ticked ears first, or untick them.");
      return decideInGrid(idsIn(tilesInView({ wholly: true })), word);
    }
    if (!ticked.size) throw new Refusal("Tick some ears first.");
    if (tiles.includes(undefined)) throw new Refusal("Some ticked tiles have not been on screen; scroll to them first.");
    if ((word === "left" || word === "right") && tiles.some((tile) => visibleEars(tile).length > 1)) {
      throw new Refusal("That photo shows several ears: enlarge it and click one box, or use its crop.");
    }
    decideInGrid(idsIn(tiles), word);
    untick();
  }
  const labels = { ...EAR_LABELS, ...(ticked.size && { undo: CLEAR }), confirm: CONFIRM_REST };
  return { labels, target: `${counted(idsIn(tiles.filter(Boolean)).length, "ear")} ticked`, act };
}
