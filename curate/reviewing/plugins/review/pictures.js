// A cache of the crops and photos that the Review tab shows. A cached picture appears in the same frame as its ear.
import { update } from "./session.js";

const MAX_CACHED_PICTURES = 600;

const cache = new Map(); // with the least recently used first

/** Return an ear's "crop" or "photo" as an Image; null if there is none; or undefined while it loads. */
export function picture(kind, earId) {
  const key = `${kind}/${earId}`;
  const entry = cache.get(key) ?? startLoading(key);
  cache.delete(key);
  cache.set(key, entry);
  if (cache.size > MAX_CACHED_PICTURES) {
    const [oldest, { image }] = cache.entries().next().value;
    cache.delete(oldest);
    if (image) URL.revokeObjectURL(image.src);
  }
  return entry.image;
}

/** Return a cache entry that gets its `image` once that has loaded. After a failure, the next render tries again. */
function startLoading(key) {
  const entry = {};
  function show(image) {
    entry.image = image;
    update();
  }
  load(key).then(show, () => cache.delete(key));
  return entry;
}

async function load(key) {
  const response = await fetch(`/earcurate/${key}`);
  if (!response.ok) return null;
  const image = new Image();
  image.src = URL.createObjectURL(await response.blob());
  await image.decode();
  return image;
}
