// Two subjects that may be one person, side by side.
import { ask, desk, picture, save } from "./desk.js";
import { Boxed, Crop, h, useControls } from "./parts.js";

const EARS = 8;
const PHOTOS = 3;

async function portrait(subject) {
  const { cards } = await ask("subject", { subject });
  const isOwn = (card) => card.verdict === "kept" || card.reason === "same_person";
  const fitting = cards.filter(isOwn).slice(-4 * EARS); // they come least fitting first
  const best = fitting.sort((a, b) => b.quality - a.quality).slice(0, EARS);
  const photos = await Promise.all(best.slice(0, PHOTOS).map((card) => picture("photo", card.ear_id)));
  return { subject, photos, best: best.sort((a, b) => a.side.localeCompare(b.side)) };
}

export function Pairs({ place, goTo }) {
  const pair = desk.pairs[Math.min(place, desk.pairs.length - 1)];
  const [portraits, setPortraits] = React.useState([]);
  const isReady = pair && portraits[0]?.subject === pair.subject && portraits[1]?.subject === pair.other;

  React.useEffect(() => {
    let isWanted = Boolean(pair);
    if (pair) Promise.all([pair.subject, pair.other].map(portrait)).then((both) => isWanted && setPortraits(both));
    return () => void (isWanted = false);
  }, [pair?.subject, pair?.other]);

  const controls = React.useMemo(() => {
    const forward = () => goTo(Math.min(desk.pairs.length - 1, place + 1));
    return {
      target: "this pair",
      words: ["same", "different"],
      back: () => goTo(Math.max(0, place - 1)),
      forward,
      act: async (decision) => {
        const said = { subject: pair?.subject, other: pair?.other, decision };
        if (isReady && (await save("pair", said, () => `Saved: ${decision}.`))) forward();
      },
    };
  }, [pair, place, isReady]);
  useControls(controls);

  if (!pair) return h("p", { className: "ec-empty" }, "No two subjects seem to be one person.");
  const verdict = { same: "✔ One person", different: "✔ Two people" }[pair.decision] ?? "Are these one person?";
  const splits = [pair.subject_split, pair.other_split];
  return (
    isReady &&
    h(
      "div",
      { className: "ec-pair" },
      h("h3", null, verdict),
      portraits.map(({ subject, photos, best }, side) =>
        h(
          "section",
          { key: subject },
          h("p", null, `${subject} · ${splits[side]}`),
          h("div", { className: "ec-faces" }, photos.map((address, at) => h(Boxed, { key: at, address, alt: "A photo" }))),
          h("div", { className: "ec-ears" }, best.map((card) => h(Crop, { key: card.ear_id, earId: card.ear_id }))),
        ),
      ),
    )
  );
}
