// Keep the counts of FiftyOne's grid and sidebar current. Its own refresh would also move the tiles under the pointer,
// so this repeats only its queries for counts. Their answers reach the page through its Relay store.

const fos = window.__fos__;
const { useRecoilValue } = recoil;

const QUIET_MS = 300; // without a further decision, before the counts are fetched

/** Return a value's JSON with its keys in order, as Relay stores a query's variables. */
function sortedJson(value) {
  const isObject = (each) => each?.constructor === Object;
  return JSON.stringify(value, (_, each) => (isObject(each) ? Object.fromEntries(Object.entries(each).sort(([a], [b]) => (a < b ? -1 : 1))) : each));
}

/** Fetch the counts on screen again when the review's `version` or what is shown changes. Null stops that. */
export function useFreshCounts(version) {
  const index = useRecoilValue(fos.refresher);
  const view = sortedJson(useRecoilValue(fos.view));
  const filters = sortedJson(useRecoilValue(fos.filters));
  const enlargedId = useRecoilValue(fos.modalSelector)?.id;

  function isOnScreen({ request: { node, variables } }) {
    if (node.params.name !== "aggregationsQuery") return false;
    const { form } = variables;
    if (form.index !== index || sortedJson(form.view) !== view) return false;
    return form.sampleIds.length ? form.sampleIds.includes(enlargedId) : !form.filters || sortedJson(form.filters) === filters;
  }
  function fetchAgain() {
    const environment = fos.getCurrentEnvironment();
    const operations = [...environment.getStore()._roots.values()].map(({ operation }) => operation);
    for (const operation of operations.filter(isOnScreen)) environment.execute({ operation }).subscribe({ error: console.warn });
  }
  React.useEffect(() => {
    if (!version) return;
    const timer = setTimeout(fetchAgain, QUIET_MS);
    return () => clearTimeout(timer);
  }, [version, index, view, filters, enlargedId]);
}
