// A page of ears that fits the window: click the wrong ones and decide on them, then confirm the rest.
import { Refusal, decide, takeBack } from "./actions.js";
import { useHold } from "./lists.js";
import { Boxed, References, Status, h, verdictClasses } from "./parts.js";
import { picture } from "./pictures.js";
import { requireSeen, useSeen } from "./seen.js";
import { go, goBack, goOn, session, stay } from "./session.js";
import { CLEAR, CONFIRM_REST, EAR_LABELS, MOVE_LABELS, counted } from "./words.js";

export const EARS_PER_PAGE = 32;

const pageFrom = (first) => session.place.list.earIds.slice(first, first + EARS_PER_PAGE);

/** Return the page on screen: the position of its `first` ear, its `earIds`, and whether their crops have loaded. */
function shownPage() {
  const { list, at } = session.place;
  const start = Math.min(at, Math.max(0, list.earIds.length - 1));
  const first = start - (start % EARS_PER_PAGE);
  const earIds = pageFrom(first);
  return { first, earIds, id: earIds.join(), isLoaded: earIds.map((id) => picture("crop", id)).every(Boolean) };
}

/** Return the position of the next page on which no other tab is working, or null if there is none. */
function nextFreePage(first) {
  for (let next = first + EARS_PER_PAGE; pageFrom(next).length; next += EARS_PER_PAGE) {
    if (!pageFrom(next).some((id) => session.taken.has(id))) return next;
  }
  return null;
}

export function sheetControls() {
  const { selected } = session.place;
  const { first, earIds, id, isLoaded } = shownPage();

  function back() {
    if (first === 0) throw new Refusal("This is the first page.");
    goBack({ at: first - EARS_PER_PAGE });
  }
  function forward() {
    if (!pageFrom(first + EARS_PER_PAGE).length) throw new Refusal("This is the last page.");
    goOn({ at: first + EARS_PER_PAGE });
  }
  function confirm(time) {
    if (selected.length) throw new Refusal("Decide on the selected ears first, or unselect them.");
    if (!earIds.length) throw new Refusal("This list is empty.");
    requireSeen(id, isLoaded, time);
    decide(earIds, "confirm");
    const next = nextFreePage(first);
    if (next !== null) goOn({ at: next });
  }
  function act(word, time) {
    if (word === "back") return back();
    if (word === "forward") return forward();
    if (word === "confirm") return confirm(time);
    if (word === "undo" && !selected.length) return takeBack(earIds);
    if (!selected.length) throw new Refusal("Select some ears first.");
    decide(selected, word);
    stay({ selected: [] });
  }
  const labels = { ...EAR_LABELS, ...(selected.length && { undo: CLEAR }), confirm: CONFIRM_REST, ...MOVE_LABELS };
  return { labels, target: `${counted(selected.length, "ear")} selected`, act };
}

function toggle(earId) {
  const { selected } = session.place;
  stay({ selected: selected.includes(earId) ? selected.filter((id) => id !== earId) : [...selected, earId] });
}

function Tile({ card, ...handlers }) {
  const className = `ec-tile ${verdictClasses(card)} ${session.place.selected.includes(card.ear_id) ? "selected" : ""}`;
  const title = [`${card.subject}/${card.file_img}`, ...card.doubts].join("\n");
  return h(
    "div",
    { className, title, "data-ear": card.ear_id, onClick: () => toggle(card.ear_id), ...handlers },
    h(Boxed, { image: picture("crop", card.ear_id), alt: "An ear" }),
    h(Status, { card }),
  );
}

/** The page, under the references of the subject whose ear the pointer was last on. */
export function Sheet() {
  const { first, earIds, id, isLoaded } = shownPage();
  const [pointedAt, setPointedAt] = React.useState(null);
  const isReady = useSeen(id, isLoaded);
  useHold(earIds);
  if (!earIds.length) return h("p", { className: "ec-empty" }, "This list is empty.");

  const tile = (earId, at) =>
    h(Tile, { key: earId, card: session.cards.get(earId), onMouseEnter: () => setPointedAt(earId), onDoubleClick: () => go({ mode: "one", at: first + at }) });
  return h(
    "div",
    { className: "ec-sheet", "data-ready": isReady },
    h(References, { card: session.cards.get(earIds.includes(pointedAt) ? pointedAt : earIds[0]) }),
    earIds.map(tile),
  );
}
