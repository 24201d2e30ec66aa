// Two subjects that may be one person, side by side.
import { ask, picture, save, say, session } from "./session.js";
import { Boxed, Crop, h, useControls } from "./parts.js";

const EARS_SHOWN = 8;
const PHOTOS_SHOWN = 3;
const CANDIDATE_EARS = 4 * EARS_SHOWN; // the ears shown are those of best quality among this many that fit best

/** Resolve to a subject's best ears and a few of their photos. */
async function portrait(subject) {
  const { cards } = await ask("subject", { subject });
  const isOwn = (card) => card.verdict === "kept" || card.reason === "same_person";
  const fitting = cards.filter(isOwn).slice(-CANDIDATE_EARS); // they come least fitting first
  const best = fitting.sort((a, b) => b.quality - a.quality).slice(0, EARS_SHOWN);
  const byPhoto = [...Map.groupBy(best, (card) => card.file_img).values()].slice(0, PHOTOS_SHOWN);
  const photos = await Promise.all(byPhoto.map(([card]) => picture("photo", card.ear_id)));
  return { subject, photos, earIds: fitting.map((card) => card.ear_id), best: best.sort((a, b) => a.side.localeCompare(b.side)) };
}

/** Resolve to both subjects' portraits, and the evidence that they are one person. */
async function evidence({ subject, other }) {
  const portraits = await Promise.all([subject, other].map(portrait));
  const { likeness } = await ask("likeness", { subject, other, ear_ids: portraits.flatMap(({ earIds }) => earIds) });
  return { portraits, likeness };
}

function Portrait({ subject, photos, best, facts }) {
  return h(
    "section",
    null,
    h("p", null, h("b", null, subject), ` ${facts}`),
    h("div", { className: "ec-faces" }, photos.map((address, at) => h(Boxed, { key: at, address, alt: "A photo" }))),
    h("div", { className: "ec-ears" }, best.map((card) => h(Crop, { key: card.ear_id, earId: card.ear_id }))),
  );
}

function MostAlike({ score, scale, side, most_alike }) {
  return h(
    "section",
    { className: "ec-alike" },
    h("p", null, side ? `Their most alike ${side} ears` : "They have no side in common"),
    h("div", null, most_alike.map((address, at) => h(Boxed, { key: at, address, alt: "One of the most alike ears" }))),
    score && h("p", null, h("b", null, `Score ${score}. `), scale),
  );
}

export function Pairs({ place, goTo }) {
  const pair = session.pairs[Math.min(place, session.pairs.length - 1)];
  const [{ portraits, likeness }, setEvidence] = React.useState({ portraits: [] });
  const isReady = pair && portraits[0]?.subject === pair.subject && portraits[1]?.subject === pair.other;

  React.useEffect(() => {
    let isWanted = Boolean(pair);
    if (pair) evidence(pair).then((found) => isWanted && setEvidence(found), (error) => say(error.message, true));
    return () => void (isWanted = false);
  }, [pair?.subject, pair?.other]);

  const controls = React.useMemo(() => {
    const forward = () => goTo(Math.min(session.pairs.length - 1, place + 1));
    return {
      target: "this pair",
      words: ["same", "different"],
      back: () => goTo(Math.max(0, place - 1)),
      forward,
      act: async (decision) => {
        const details = { subject: pair?.subject, other: pair?.other, decision };
        if (isReady && (await save("pair", details, () => `Saved: ${decision}.`))) forward();
      },
    };
  }, [pair, place, isReady]);
  useControls(controls);

  if (!pair) return h("p", { className: "ec-empty" }, "No two subjects seem to be one person.");
  const verdict = { same: "✔ One person", different: "✔ Two people" }[pair.decision] ?? "Are these one person?";
  return (
    isReady &&
    h(
      "div",
      { className: "ec-pair" },
      h("h3", null, verdict),
      h(Portrait, { ...portraits[0], facts: likeness.facts[0] }),
      h(MostAlike, likeness),
      h(Portrait, { ...portraits[1], facts: likeness.facts[1] }),
      h(
        "p",
        { className: "ec-outcomes" },
        Object.entries(likeness.outcomes).map(([answer, outcome]) => h("span", { key: answer }, h("b", null, `${answer}: `), `${outcome}. `)),
      ),
    )
  );
}
