// The Review tab: a list of ears, shown one by one or as sheets; and the pairs of subjects.
import { DECIDED, QUEUE, SUBJECT, cardsInView, openDecided, openList, openSubject } from "./lists.js";
import { OneByOne, oneByOneControls } from "./one-by-one.js";
import { Pairs, nextOpenPair, pairControls } from "./pairs.js";
import { Button, h } from "./parts.js";
import { go, session } from "./session.js";
import { EARS_PER_PAGE, Sheet, sheetControls } from "./sheet.js";
import { counted, withCommas } from "./words.js";

export const MODES = {
  one: { label: "One by one", View: OneByOne, controls: oneByOneControls },
  sheet: { label: "Sheets", View: Sheet, controls: sheetControls },
  pairs: { label: "Same person", View: Pairs, controls: pairControls },
};

/** Return a saved view's name with its size. The grid shows some views as photos, so those are counted too. */
function viewInWords({ name, is_of_photos }) {
  const cards = cardsInView(name);
  const photos = new Set(cards.map(({ split, subject, file_img }) => `${split}/${subject}/${file_img}`));
  return `${name} (${counted(cards.length, "ear")}${is_of_photos ? ` in ${counted(photos.size, "photo")}` : ""})`;
}

function ListChoice() {
  const { list, at } = session.place;
  const viewLabels = React.useMemo(() => new Map(session.views.map((view) => [view.name, viewInWords(view)])), [session.version]);
  function onChange({ target }) {
    target.blur(); // or it would take the keys
    if (target.value === DECIDED) openDecided();
    else if (target.value === SUBJECT) openSubject(session.cards.get(list.earIds[at])?.subject ?? session.subjects[0]);
    else openList(target.value);
  }
  const option = (name) => h("option", { key: name, value: name }, viewLabels.get(name) ?? name);
  const names = new Set([QUEUE, DECIDED, SUBJECT, ...viewLabels.keys(), list.name]);
  return h("select", { value: list.name, onChange, "aria-label": "List" }, [...names].map(option));
}

const SubjectChoice = React.memo(({ subject }) => {
  function onKeyDown({ target, key }) {
    if (key !== "Enter") return;
    openSubject(target.value);
    if (session.subjects.includes(target.value)) target.blur();
  }
  return h(
    React.Fragment,
    null,
    h("input", { key: subject, list: "ec-subjects", defaultValue: subject, onKeyDown, "aria-label": "Subject" }),
    h("datalist", { id: "ec-subjects" }, session.subjects.map((value) => h("option", { key: value, value }))),
  );
});

function positionInWords({ mode, list, at, pairAt }) {
  const of = (noun, number, count) => `${noun} ${withCommas(Math.min(number + 1, count))} of ${withCommas(count)}`;
  if (mode === "pairs") return of("Pair", pairAt, session.pairs.length);
  if (mode === "sheet") return of("Page", Math.floor(at / EARS_PER_PAGE), Math.ceil(list.earIds.length / EARS_PER_PAGE));
  return of("Ear", at, list.earIds.length);
}

export function Panel() {
  const { place, taken } = session;
  const modeButton = ([mode, { label }]) =>
    h(Button, { key: mode, "aria-pressed": mode === place.mode, onClick: () => go({ mode, pairAt: nextOpenPair() }) }, label);
  return h(
    "div",
    { className: "ec-panel" },
    h(
      "nav",
      null,
      Object.entries(MODES).map(modeButton),
      place.mode !== "pairs" && h(ListChoice),
      place.mode !== "pairs" && place.list.name === SUBJECT && h(SubjectChoice, { subject: place.list.subject }),
      h("span", { className: "ec-place" }, taken.size > 0 && `Other tabs are working on ${counted(taken.size, "ear")} · `, positionInWords(place)),
    ),
    h(MODES[place.mode].View),
  );
}
