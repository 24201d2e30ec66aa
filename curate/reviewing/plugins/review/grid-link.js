// The one component inside FiftyOne's App. It draws nothing: it copies what is selected there into `session.grid`, and
// brings the App up to date with the decisions.
import { useFreshCounts } from "./counts.js";
import { current } from "./lookers.js";
import { SAMPLES, session, update, useSession } from "./session.js";

const fos = window.__fos__;
const { useRecoilValue, useSetRecoilState } = recoil;

/** Return the ticked tiles. Loading the grid again unticks them, since that may hide a tile or one of its boxes. */
function useTicked() {
  const ticked = useRecoilValue(fos.selectedSamples);
  const setTicked = fos.useSetSelected();
  const untick = () => setTicked(new Map());
  const shown = JSON.stringify([useRecoilValue(fos.filters), useRecoilValue(fos.view), useRecoilValue(fos.refresher)]);
  React.useEffect(() => void (ticked.size && untick()), [shown]);
  return { ticked, untick };
}

/** Return the enlarged sample with its clicked boxes, or null if none is enlarged. */
function useEnlarged() {
  const sample = fos.useModalSample()?.sample;
  const clickedLabels = useRecoilValue(fos.selectedLabelIds);
  const setClicked = fos.useSetSelectedLabels();
  const updateSamples = fos.useUpdateSamples();
  React.useEffect(() => {
    if (sample && current(sample) !== sample) updateSamples([[sample._id, current(sample)]]); // for its sidebar
  });
  const unclick = () => clickedLabels.size && setClicked([]);
  return useRecoilValue(fos.isModalActive) ? { sampleId: sample?._id, clickedLabels, unclick } : null;
}

/** Load the grid again when it comes to the front after decisions, since its view may hold other ears now. */
function useReloadOnReturn(isInFront) {
  const setRefresher = useSetRecoilState(fos.refresher);
  const versionOnLeaving = React.useRef(0);
  React.useEffect(() => {
    if (!isInFront) return;
    if (session.version !== versionOnLeaving.current) {
      fos.getCurrentEnvironment().commitUpdate((store) => store.invalidateStore()); // or the grid reuses its old pages
      setRefresher((count) => count + 1);
    }
    return () => void (versionOnLeaving.current = session.version);
  }, [isInFront]);
}

export default function GridLink() {
  const isInFront = useSession(() => session.place.tab === SAMPLES);
  const version = useSession(() => (isInFront ? session.version : null));
  const grid = { ...useTicked(), enlarged: useEnlarged() };
  React.useLayoutEffect(() => {
    update({ grid });
    return () => update({ grid: null });
  });
  useReloadOnReturn(isInFront);
  useFreshCounts(version);
  return null;
}
