// The page's copy of the review: each ear's card, and the way to the server. Nothing shows as decided before it is on disk.

const POLL_MS = 1000;
const PICTURES_HELD = 600;

export const desk = {
  cards: new Map(), // by ear_id
  best: new Map(), // by subject: its best ears, as { ear_id, side }
  queue: null, // ear ids; null until they have come
  views: {},
  subjects: [],
  pairs: [],
  progress: null,
  message: null, // { text, isError }
  isOffline: false,
  panel: null, // while the panel is shown: its controls, for the bar
};

let session = "";
let version = 0;
let renders = 0;
let lastRequest = Promise.resolve();
const watchers = new Set();
export const changeListeners = new Set(); // each is called with the cards that have changed

export function update(changes = {}) {
  Object.assign(desk, changes);
  renders += 1;
  watchers.forEach((watcher) => watcher());
}

function watch(watcher) {
  watchers.add(watcher);
  return () => watchers.delete(watcher);
}

export function useDesk() {
  React.useSyncExternalStore(watch, () => renders);
  return desk;
}

export function say(text, isError = false) {
  update({ message: { text, isError } });
}

/** Requests go one at a time, so that answers cannot overtake each other. */
export function ask(question, details = {}) {
  const answer = lastRequest.then(() => send(question, details));
  lastRequest = answer.catch(() => {});
  return answer;
}

async function send(question, details) {
  const body = JSON.stringify({ ...details, session, since: version });
  const response = await fetch(`/earcurate/${question}`, { method: "POST", body }).catch(() => null);
  if (desk.isOffline !== !response) update({ isOffline: !response });
  if (!response) throw new Error("the review is not running");
  if (response.status === 410) location.replace("/"); // it has been started anew
  const answer = await response.json().catch(() => ({ error: response.statusText }));
  if (!response.ok) throw new Error(answer.error);
  take(answer);
  return answer;
}

function take(answer) {
  ({ session, version } = answer);
  const changed = answer.changed ?? [];
  for (const card of [...changed, ...(answer.cards ?? [])]) desk.cards.set(card.ear_id, card);
  for (const [subject, ears] of Map.groupBy(answer.best ?? [], ([subject]) => subject)) {
    desk.best.set(subject, ears.map(([, ear_id, side]) => ({ ear_id, side })));
  }
  if (changed.some((card) => card.reason === "excluded")) location.reload(); // to be rid of their pixels
  if (changed.length) changeListeners.forEach((listener) => listener(changed));
  if (answer.progress || answer.cards || answer.pairs) {
    update({ progress: answer.progress ?? desk.progress, pairs: answer.pairs ?? desk.pairs });
  }
}

export const ears = (count) => `${count.toLocaleString("en")} ear${count === 1 ? "" : "s"}`;

/** Resolves to the answer, or to null once the reviewer has been told that nothing was saved. */
export async function save(question, details, words) {
  try {
    const answer = await ask(question, details);
    say(words(answer));
    return answer;
  } catch (error) {
    say(`Not saved: ${error.message}`, true);
    return null;
  }
}

const actions = []; // this page's own, oldest first

export async function decide(ear_ids, word) {
  const answer = await save("decide", { ear_ids, word }, ({ count }) => `Saved: ${word}, ${ears(count)}.`);
  if (answer?.count) actions.push(answer.action);
  return answer;
}

export async function takeBack() {
  if (!actions.length) return say("Nothing has been decided on this page yet.", true);
  const answer = await save("take_back", { action: actions.at(-1) }, ({ ear_ids }) => `Saved: undo, ${ears(ear_ids.length)}.`);
  if (answer) actions.pop();
  return answer;
}

const pictures = new Map();

/** Resolves to an address that a page can show at once, or to null if there is no such picture. */
export function picture(kind, earId) {
  const key = `${kind}/${earId}`;
  const held = pictures.get(key) ?? load(key);
  pictures.delete(key);
  pictures.set(key, held);
  if (pictures.size > PICTURES_HELD) {
    const [oldest, address] = pictures.entries().next().value;
    pictures.delete(oldest);
    address.then(URL.revokeObjectURL);
  }
  return held;
}

async function load(key) {
  const response = await fetch(`/earcurate/${key}`).catch(() => void pictures.delete(key));
  return response?.ok ? URL.createObjectURL(await response.blob()) : null;
}

async function poll() {
  try {
    if (desk.queue) {
      await ask("changes");
    } else {
      const { cards, views, subjects } = await ask("queue");
      update({ queue: cards.map((card) => card.ear_id), views, subjects });
    }
  } catch {
    // The bar says that the review is not running, and a restart is noticed at the next poll.
  }
  setTimeout(poll, POLL_MS);
}

poll();
