// The requests to the review's server. They go one at a time, so that none can overtake another.
import { session, update } from "./session.js";

const POLL_MS = 1000;
const HTTP_GONE = 410; // the server's answer once the review has been restarted

const tab = crypto.randomUUID();
let sessionId = ""; // the server's id for this review; empty until its first answer
let lastTask = Promise.resolve();

/** Run `task` once the earlier tasks have ended, and resolve to its result. */
export function inTurn(task) {
  const result = lastTask.then(task);
  lastTask = result.catch(() => {});
  return result;
}

/** Send a request in its turn, and resolve to its answer. */
export const ask = (question, details) => inTurn(() => send(question, details));

/** Send a request now, and resolve to its answer. This is for a task that has its turn. */
export async function send(question, details = {}) {
  const body = JSON.stringify({ ...details, tab, held: session.held, session: sessionId, since: session.version });
  const response = await fetch(`/earcurate/${question}`, { method: "POST", body }).catch(() => null);
  if (session.isOffline !== !response) update({ isOffline: !response });
  if (!response) throw new Error("The review did not answer.");
  if (response.status === HTTP_GONE) location.replace("/");
  const answer = await response.json().catch(() => ({ error: response.statusText }));
  if (!response.ok) throw new Error(answer.error);
  applyAnswer(answer);
  return answer;
}

/** Copy the news in a server's answer into the session. */
function applyAnswer({ session: id, version, taken, changed = [], cards = [], best = [], progress, pairs }) {
  sessionId = id;
  for (const card of [...changed, ...cards]) session.cards.set(card.ear_id, card);
  for (const [subject, ears] of Map.groupBy(best, ([subject]) => subject)) {
    session.best.set(subject, ears.map(([, ear_id, side]) => ({ ear_id, side })));
  }
  if (changed.some((card) => card.reason === "excluded")) inTurn(() => location.reload()); // to drop their pictures
  update({ version, taken: new Set(taken), progress: progress ?? session.progress, pairs: pairs ?? session.pairs });
}

/** Load the queue and call `onLoad`, then keep asking for what other tabs and commands change. */
export async function connect(onLoad) {
  addEventListener("pagehide", () => navigator.sendBeacon(`/earcurate/close/${tab}`));
  for (;;) {
    try {
      if (!sessionId) {
        const { queue, listed, views, subjects } = await ask("queue");
        update({ queue, listed, views, subjects });
        onLoad();
      } else if (!session.unsaved.length) {
        await ask("changes");
      }
    } catch {
      // The page says that the review has stopped, and a restart is noticed at the next request.
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}
