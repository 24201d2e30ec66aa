// Runs in the page before the App. It slows or stops requests, and reads what is on screen.

window.probe = {
  delays: [], // in milliseconds, for the next saves
  stopped: [], // the starts of the paths whose requests wait
  keys: [], // each with the screen before and after it
};

const realFetch = window.fetch;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
window.fetch = async (address, ...rest) => {
  const path = String(address).replace("/earcurate/", "");
  while (probe.stopped.some((start) => path.startsWith(start))) await sleep(20);
  if (["decide", "take_back"].includes(path) && probe.delays.length) await sleep(probe.delays.shift());
  return realFetch(address, ...rest);
};

function screen() {
  const text = (selector) => document.querySelector(selector)?.textContent ?? "";
  return {
    ear: document.querySelector(".ec-one")?.dataset.ear,
    has_crop: Boolean(document.querySelector(".ec-crop img")),
    undo: text(".ec-bar .undo"),
    unsaved: Number(/Saving (\d+)/.exec(text(".ec-bar [role=status]"))?.[1] ?? 0),
    alert: text(".ec-bar [role=alert]:last-child"),
  };
}

// This listener runs before the review's own, and the one that `recordKeys` adds runs after it.
let before;
addEventListener("keydown", () => (before = screen()), true);
probe.recordKeys = () => addEventListener("keydown", ({ key }) => probe.keys.push({ key, before, after: screen() }), true);

/** Return how many actions of the recorded keys have not been taken back. */
probe.undoable = () => {
  const applied = probe.keys.filter(({ before, after }) => after.unsaved > before.unsaved);
  const takenBack = applied.filter(({ key, before }) => key === "u" && !before.undo.includes("Clear"));
  return applied.length - 2 * takenBack.length;
};

const lookers = () => import("/plugins/review/lookers.js");
const boxOf = (element) => element.getBoundingClientRect();

/** Resolve to the tiles that are wholly in view, in reading order; or to null while the grid is still being drawn. */
probe.tiles = async () => {
  const { tilesInView } = await lookers();
  const grid = document.querySelector("[data-cy=fo-grid]");
  const drawn = tilesInView({ wholly: false }).map((looker) => looker.lookerElement.element);
  if (!grid || !drawn.length || drawn.some((tile) => tile.dataset.old || !tile.querySelector("[data-cy=tag-status]"))) return null;
  const isInView = (tile) => boxOf(tile).bottom > boxOf(grid).top && boxOf(tile).top < boxOf(grid).bottom;
  const isFull = drawn.some((tile) => boxOf(tile).bottom >= boxOf(grid).bottom - 5);
  const count = parseInt(document.querySelector("[data-cy=entry-counts]")?.textContent);
  if ([...grid.querySelectorAll("[data-cy=looker]")].filter(isInView).length > drawn.length || !(isFull || drawn.length >= count)) return null;
  const described = ({ sample, state, lookerElement: { element } }) => {
    const chips = [...element.querySelectorAll("[data-cy=tag-status]")];
    const { x, y, height } = boxOf(element);
    const covered = (y + height - Math.min(...chips.map((chip) => boxOf(chip).top))) / height;
    const { kind, views: view = `all ${kind}s` } = Object.fromEntries(state.config.view[0].kwargs).filter;
    const text = chips.map((chip) => chip.textContent).join(": ");
    return { ear_ids: sample.ears.detections.map((ear) => ear.ear_id), text, view, x, y, covered };
  };
  return tilesInView({ wholly: true }).map(described).sort((a, b) => a.y - b.y || a.x - b.x);
};

/** Resolve to the boxes that the enlarged sample has drawn, each with its label and its centre; or to null. */
probe.boxes = async () => {
  const looker = (await lookers()).enlarged();
  if (!looker?.loaded || !looker.state.transformedMediaBBox) return null;
  const [left, top, width, height] = looker.state.transformedMediaBBox;
  return looker.sampleOverlays
    .filter(({ field }) => field === "ears")
    .map(({ label: { ear_id, label, bounding_box: [x, y, w, h] } }) => ({
      ear_id,
      text: label,
      x: left + (x + w / 2) * width,
      y: top + (y + h / 2) * height,
    }));
};
