// FiftyOne draws each tile, and the enlarged sample, with a "looker". It offers no way to list them, or to change one
// without redrawing the grid from its top. So index.js notes each looker as it loads its sample.
import { SAMPLES, session, update, watch } from "./session.js";

const RETRY_MS = 500; // a looker ignores an update while it is loading
const { prototype } = window.__fol__.ImageLooker;
const { loadSample, loadOverlays } = prototype;

const live = window.earcurateLookers;
const ticked = new Map(); // by sample id: the looker of each ticked tile, which FiftyOne drops once it is far off screen

const earsOf = (sample) => (sample?.ears?.detections ?? [sample?.ears]).filter((each) => each?.ear_id);
const distinct = (values) => [...new Set(values.filter(Boolean))].sort();
const isStale = (ear) => session.cards.has(ear.ear_id) && session.cards.get(ear.ear_id).status !== ear.label;
const isTile = (looker) => looker.state.config.thumbnail;

/** Return the chips of a sample's tile, as `of_sample` in dataset.py gives them. */
function chips({ kind, reviewed }, ears) {
  if (kind === "ear") return ears[0].label.split(": ");
  return [`${reviewed ? "✔ " : ""}${ears.filter((ear) => ear.verdict === "kept").length}/${ears.length} kept`];
}

/** Return the sample with its ears' verdicts as they are now, as `of_detection` and `of_sample` in dataset.py give them. */
export function current(sample) {
  if (!earsOf(sample).some(isStale)) return sample;
  const { detections } = sample.ears;
  const copy = { ...sample, ears: { ...sample.ears, ...(detections && { detections: detections.map((ear) => ({ ...ear })) }) } };
  const ears = earsOf(copy);
  for (const ear of ears.filter(isStale)) {
    const { status, verdict, reason, side, reviewed } = session.cards.get(ear.ear_id);
    Object.assign(ear, { label: status, verdict, reason, side, reviewed });
  }
  for (const field of ["verdict", "reason", "side"]) copy[field] = distinct(ears.map((ear) => ear[field]));
  copy.reviewed = ears.every((ear) => ear.reviewed);
  return { ...copy, status: chips(copy, ears) };
}

/** Return the ears that a looker shows: a crop's ear, or those boxes of a photo that no filter hides. */
export function visibleEars({ sample, state }) {
  const isDrawn = (ear) => state.options.activePaths.includes("ears") && state.options.filter("ears", ear);
  return earsOf(sample).filter((ear) => sample.kind === "ear" || isDrawn(ear));
}

export const enlarged = () => [...live].findLast((looker) => !isTile(looker) && looker.lookerElement.element.isConnected);

/** Return the looker of each of these samples, or undefined for one that has not been on screen. */
export function tilesOf(sampleIds) {
  for (const id of ticked.keys()) if (!sampleIds.has(id)) ticked.delete(id);
  for (const looker of live) if (isTile(looker) && sampleIds.has(looker.sample?.id)) ticked.set(looker.sample.id, looker);
  return [...sampleIds.keys()].map((id) => ticked.get(id));
}

/** Return the lookers of the tiles that have loaded and are in view, `wholly` or in part. */
export function tilesInView({ wholly }) {
  const grid = document.querySelector("[data-cy=fo-grid]")?.getBoundingClientRect();
  function isInView(looker) {
    const { top, bottom, height } = looker.lookerElement.element.getBoundingClientRect();
    return height > 0 && (wholly ? top >= grid.top - 1 && bottom <= grid.bottom + 1 : bottom > grid.top && top < grid.bottom);
  }
  return [...live].filter((looker) => grid && isTile(looker) && looker.loaded && isInView(looker));
}

/** Draw again each looker whose verdicts are out of date, unless the Review tab hides them. */
function refresh() {
  if (session.place.tab !== SAMPLES) return;
  for (const looker of live) if (earsOf(looker.sample).some(isStale)) looker.updateSample(looker.sample);
}

prototype.loadSample = function (sample, ...rest) {
  return loadSample.call(this, current(sample), ...rest);
};

// A tile writes its chips again only when the list of fields to show has changed, so it is made to forget that list.
prototype.loadOverlays = function (sample) {
  for (const part of this.lookerElement?.children ?? []) if (part.activePaths) part.activePaths = [];
  return loadOverlays.call(this, sample);
};

let drawnVersion = 0;

function refreshAfterChanges() {
  if (drawnVersion !== session.version) refresh();
  drawnVersion = session.version;
}

function retry() {
  refresh();
  if (enlarged()) update(); // the bar names its ears once it has loaded
}

watch(refreshAfterChanges);
setInterval(retry, RETRY_MS);
