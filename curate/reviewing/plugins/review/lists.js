// The lists of ears that the Review tab can show, and which of their ears are this tab's to decide.
import { willBeDecided } from "./actions.js";
import { ask } from "./server.js";
import { complain, go, session, update } from "./session.js";

export const QUEUE = "The whole queue";
export const DECIDED = "Decided, latest first";
export const SUBJECT = "A subject, least fitting first";
export const FROM_GRID = "Decided in the grid";
const BY_SUBJECT = "by subject";

/** Return whether an ear still waits for a reviewer. */
export const isOpen = (earId) => !willBeDecided(earId, !session.cards.get(earId).is_open);

/** Return whether an ear waits for a reviewer, and no other tab holds it. */
export const isFree = (earId) => isOpen(earId) && !session.taken.has(earId);

/** Return the positions after `at` to which decisions will lead, up to `count` of them. */
export function upcoming({ name, earIds }, at, count) {
  const skipsDecided = ![DECIDED, SUBJECT, FROM_GRID].includes(name);
  const found = [];
  for (let next = at + 1; next < earIds.length && found.length < count; next += 1) {
    if (!skipsDecided || isFree(earIds[next])) found.push(next);
  }
  return found;
}

/** Ask the server to keep other tabs away from these ears. */
export function useHold(earIds) {
  React.useEffect(() => void (session.held = earIds));
}

/** Return the cards that a saved view of the grid holds now. */
export const cardsInView = (name) => session.listed.map((id) => session.cards.get(id)).filter((card) => card.views.includes(name));

function bySubjectThenFit(one, other) {
  if (one.subject !== other.subject) return one.subject < other.subject ? -1 : 1;
  return (one.identity_score ?? -Infinity) - (other.identity_score ?? -Infinity) || 0;
}

/** Show the queue or a saved view, from its first free ear. */
export function openList(name) {
  const cards = name === BY_SUBJECT ? cardsInView(name).sort(bySubjectThenFit) : cardsInView(name);
  const earIds = name === QUEUE ? session.queue : cards.map((card) => card.ear_id);
  go({ list: { name, earIds }, at: Math.max(0, earIds.findIndex(isFree)) });
}

export const openDecided = () => fetchList("decided", { name: DECIDED }, {});

export function openSubject(subject) {
  if (session.subjects.includes(subject)) fetchList("subject", { name: SUBJECT, subject }, { mode: "sheet" });
  else complain(`The run has no subject named “${subject}”.`);
}

/** Ask the server for the ears of a list, and show them from the first. */
async function fetchList(question, list, changes) {
  try {
    const { cards } = await ask(question, { subject: list.subject });
    update({ refusal: null });
    go({ list: { ...list, earIds: cards.map((card) => card.ear_id) }, at: 0, ...changes });
  } catch (error) {
    complain(error.message);
  }
}
