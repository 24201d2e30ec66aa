// Two subjects that may be one person, side by side.
import { Refusal, isLastActionAmong, perform, takeBack, unsavedWord, willBeDecided } from "./actions.js";
import { useHold } from "./lists.js";
import { Boxed, h } from "./parts.js";
import { picture } from "./pictures.js";
import { requireSeen, useSeen } from "./seen.js";
import { ask, send } from "./server.js";
import { complain, goBack, goOn, session, update } from "./session.js";
import { MOVE_LABELS, counted, withCommas } from "./words.js";

const EARS_SHOWN = 8;
const PHOTOS_SHOWN = 3;
const CANDIDATE_EARS = 4 * EARS_SHOWN; // the ears shown are those of best quality among this many that fit best
const HEADINGS = { same: "✔ One person", different: "✔ Two people", "": "Are these one person?" };

const evidenceOf = new Map(); // by a pair's id: the evidence that was last fetched

const idOf = ({ subject, other }) => JSON.stringify([subject, other]);
const isOpen = (pair) => !willBeDecided(idOf(pair), Boolean(pair.decision));

/** Return the position of the first pair after `at` that has no answer, or the end of the list. */
export function nextOpenPair(at = -1) {
  const found = session.pairs.findIndex((pair, position) => position > at && isOpen(pair));
  return found < 0 ? session.pairs.length : found;
}

/** Save an answer about a pair, or withdraw it if `word` is "undo". */
function answer(pair, word) {
  const { subject, other } = pair;
  const isSettled = !unsavedWord(idOf(pair));
  const decision = word === "undo" ? "" : word;
  let replaced = null;
  async function replace(shown_decision, decision) {
    await send("pair", { subject, other, decision, shown_decision });
    return `${subject} and ${other}`;
  }
  async function save() {
    const shown = isSettled ? pair : session.pairs.find((each) => idOf(each) === idOf(pair));
    const words = await replace(shown.decision, decision);
    replaced = shown.decision;
    return words;
  }
  const revert = () => (replaced === null ? "no answer" : replace(decision, replaced));
  perform({ word, ids: [idOf(pair)], place: session.place, save, revert });
}

export function pairControls() {
  const { pairAt, isChosen } = session.place;
  const pair = session.pairs[pairAt];
  const undoWithdraws = pair && isChosen && !isOpen(pair) && !isLastActionAmong([idOf(pair)]);

  function act(word, time) {
    if (word === "undo" && !undoWithdraws) return takeBack();
    if (word === "back") {
      if (pairAt === 0) throw new Refusal("This is the start of the list.");
      return goBack({ pairAt: pairAt - 1 });
    }
    if (!pair) throw new Refusal("This is the end of the list.");
    if (word === "forward") return goOn({ pairAt: pairAt + 1 });
    requireSeen(idOf(pair), isLoaded(pair), time);
    answer(pair, word);
    if (word !== "undo") goOn({ pairAt: nextOpenPair(pairAt), isChosen: false });
  }
  const labels = { same: "Same", different: "Different", undo: undoWithdraws ? "Withdraw the answer" : "Undo", ...MOVE_LABELS };
  return { labels, target: pair ? "this pair" : "no pair", act };
}

/** Resolve to the ids of a subject's best ears, and of the ears whose photos show the subject. */
async function portrait(subject) {
  const { cards } = await ask("subject", { subject });
  const isOwn = (card) => card.verdict === "kept" || card.reason === "same_person";
  const fitting = cards.filter(isOwn).slice(-CANDIDATE_EARS); // they come least fitting first
  const best = fitting.sort((a, b) => b.quality - a.quality).slice(0, EARS_SHOWN);
  const inPhotos = [...Map.groupBy(best, (card) => card.file_img).values()].slice(0, PHOTOS_SHOWN).map(([card]) => card);
  const ids = (cards) => cards.map((card) => card.ear_id);
  return { subject, candidates: ids(fitting), inPhotos: ids(inPhotos), best: ids(best.sort((a, b) => a.side.localeCompare(b.side))) };
}

/** Fetch both subjects' portraits, and the evidence that they are one person. */
async function fetchEvidence({ subject, other }) {
  const portraits = await Promise.all([subject, other].map(portrait));
  const { likeness } = await ask("likeness", { subject, other, ear_ids: portraits.flatMap(({ candidates }) => candidates) });
  const mostAlike = likeness.most_alike.map((src) => Object.assign(new Image(), { src }));
  await Promise.all(mostAlike.map((image) => image.decode()));
  evidenceOf.set(idOf({ subject, other }), { portraits, likeness, mostAlike });
  update();
}

const picturesOf = ({ inPhotos, best }) => ({ photos: inPhotos.map((id) => picture("photo", id)), ears: best.map((id) => picture("crop", id)) });

function isLoaded(pair) {
  const pictures = evidenceOf.get(idOf(pair))?.portraits.map(picturesOf);
  return Boolean(pictures?.every(({ photos, ears }) => ![...photos, ...ears].includes(undefined)));
}

const boxed = (images, alt) => images.map((image, at) => h(Boxed, { key: at, image, alt }));

function Portrait({ portrait, facts }) {
  const { photos, ears } = picturesOf(portrait);
  return h(
    "section",
    null,
    h("p", null, h("b", null, portrait.subject), ` ${facts}`),
    h("div", { className: "ec-faces" }, boxed(photos, "A photo")),
    h("div", { className: "ec-ears" }, boxed(ears, "An ear")),
  );
}

function MostAlike({ likeness: { score, scale, side }, mostAlike }) {
  return h(
    "section",
    { className: "ec-alike" },
    h("p", null, side ? `Their most alike ${side} ears` : "They have no side in common"),
    h("div", null, boxed(mostAlike, "One of the most alike ears")),
    score && h("p", null, h("b", null, `Score ${score}. `), scale),
  );
}

function Pair({ pair }) {
  const id = idOf(pair);
  const isReady = useSeen(id, isLoaded(pair));
  React.useEffect(() => void fetchEvidence(pair).catch((error) => complain(error.message)), [id]);
  if (!evidenceOf.has(id)) return h("p", { className: "ec-empty" }, "Loading the two subjects…");

  const { portraits, likeness, mostAlike } = evidenceOf.get(id);
  const outcome = ([answer, words]) => h("span", { key: answer }, h("b", null, `${answer}: `), `${words}. `);
  return h(
    "div",
    { className: "ec-pair", "data-ready": isReady },
    h("h3", null, unsavedWord(id) ? `Saving: ${unsavedWord(id)}…` : HEADINGS[pair.decision]),
    h(Portrait, { portrait: portraits[0], facts: likeness.facts[0] }),
    h(MostAlike, { likeness, mostAlike }),
    h(Portrait, { portrait: portraits[1], facts: likeness.facts[1] }),
    h("p", { className: "ec-outcomes" }, Object.entries(likeness.outcomes).map(outcome)),
  );
}

export function Pairs() {
  const { pairs, place } = session;
  useHold([]);
  if (pairs[place.pairAt]) return h(Pair, { pair: pairs[place.pairAt] });
  const unanswered = `Unanswered: ${withCommas(pairs.filter(isOpen).length)} of ${counted(pairs.length, "pair")}.`;
  const words = pairs.length ? `This is the end of the list. ${unanswered} B goes back.` : "No two subjects seem to be one person.";
  return h("p", { className: "ec-empty" }, words);
}
