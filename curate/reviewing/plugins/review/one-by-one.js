// One ear at a time, beside its photo, its subject's best other ears, and a photo that shows who the subject is.
import { Refusal, decide, isLastActionAmong, takeBack, willBeDecided, wordFor } from "./actions.js";
import { isFree, isOpen, openSubject, upcoming, useHold } from "./lists.js";
import { Boxed, Button, References, Status, h, referencePictures, verdictClasses } from "./parts.js";
import { picture } from "./pictures.js";
import { requireSeen, useSeen } from "./seen.js";
import { go, goBack, goOn, session } from "./session.js";
import { CLEAR, CONFIRM_AUDITED, EAR_LABELS, MOVE_LABELS, counted, withCommas } from "./words.js";

const PRELOADED_EARS = 3;
const HELD_EARS = 8; // ahead of the one on screen

/** Return whether an ear's own pictures have loaded, and start to load those that have not. */
function isLoaded(earId) {
  const [crop, photo] = [picture("crop", earId), picture("photo", earId)];
  return Boolean(crop) && photo !== undefined;
}

/** Return the first position after `at` whose ear no other tab holds, or the end of the list. */
function nextUntaken({ earIds }, at) {
  const found = earIds.findIndex((id, position) => position > at && !session.taken.has(id));
  return found < 0 ? earIds.length : found;
}

export function oneByOneControls() {
  const { list, at, isChosen } = session.place;
  const card = session.cards.get(list.earIds[at]);
  const earId = card?.ear_id;
  // Right after a decision, U means that decision, even if the ear that followed it has one of its own.
  const undoClears = card && isChosen && willBeDecided(earId, card.reviewed) && !isLastActionAmong([earId]);

  function act(word, time) {
    if (word === "undo" && !undoClears) return takeBack();
    if (word === "back") {
      if (at === 0) throw new Refusal("This is the start of the list.");
      return goBack({ at: at - 1 });
    }
    if (!card) throw new Refusal("This is the end of the list.");
    if (word === "forward") return goOn({ at: nextUntaken(list, at) });
    requireSeen(earId, isLoaded(earId), time);
    decide([earId], wordFor(card, word));
    if (word !== "undo") goOn({ at: upcoming(list, at, 1)[0] ?? list.earIds.length, isChosen: false });
  }
  const labels = { ...EAR_LABELS, ...(undoClears && { undo: CLEAR }), ...(card?.is_audited && { confirm: CONFIRM_AUDITED }), ...MOVE_LABELS };
  return { labels, target: card ? "this ear" : "no ear", act };
}

export function OneByOne() {
  const { list, at } = session.place;
  const earId = list.earIds[at];
  const next = upcoming(list, at, HELD_EARS).map((position) => list.earIds[position]);
  const isReady = useSeen(earId, Boolean(earId) && isLoaded(earId));
  useHold(earId ? [earId, ...next] : []);
  React.useEffect(() => {
    if (!isReady) return;
    for (const id of next.slice(0, PRELOADED_EARS)) if (isLoaded(id)) referencePictures(session.cards.get(id));
  });
  return earId ? h(Ear, { card: session.cards.get(earId), isReady }) : h(End, list);
}

function End({ earIds }) {
  const firstFree = earIds.findIndex(isFree);
  return h(
    "div",
    { className: "ec-empty" },
    h("p", null, `This is the end of the list. Undecided: ${withCommas(earIds.filter(isOpen).length)} of ${counted(earIds.length, "ear")}.`),
    firstFree >= 0 && h(Button, { onClick: () => go({ at: firstFree }) }, "Go to the first undecided ear"),
  );
}

/** Return what to tell the reviewer about an ear: the models' doubts, or in an audit what to check. */
function remarks(card) {
  if (!card.is_audited) return card.doubts.length ? card.doubts : ["The models have no doubt about it."];
  return ["Check that it is an ear, and that it is this subject's. If not, press X.", `Check that it is a ${card.side} ear. If not, press L or R.`];
}

function Ear({ card, isReady }) {
  const photo = picture("photo", card.ear_id);
  const facts = [card.file_img, card.split, `${card.side} ear`, card.quality !== null && !card.is_audited && `quality ${card.quality.toFixed(2)}`];
  return h(
    "div",
    { className: `ec-one ${verdictClasses(card)}`, "data-ear": card.ear_id, "data-ready": isReady },
    h(Boxed, { image: picture("crop", card.ear_id), box: card.in_crop, className: "ec-crop", alt: "The ear" }),
    photo === null
      ? h("p", { className: "ec-empty ec-photo" }, "Its photo is not at hand.")
      : h(Boxed, { image: photo, box: card.in_photo, className: "ec-photo", alt: "Its photo" }),
    h(
      "div",
      { className: "ec-words" },
      h(Status, { card }),
      h("p", null, h("a", { onClick: () => openSubject(card.subject), title: "See all its ears" }, card.subject), " · ", facts.filter(Boolean).join(" · ")),
      remarks(card).map((remark) => h("p", { key: remark, className: "ec-doubt" }, remark)),
    ),
    h(References, { card }),
  );
}
