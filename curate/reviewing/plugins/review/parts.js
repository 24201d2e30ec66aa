// The small pieces that the page's parts share.
import { unsavedWord } from "./actions.js";
import { picture } from "./pictures.js";
import { session } from "./session.js";

const MAX_REFERENCE_EARS = 5;

export const h = React.createElement;

/** A button that leaves the keyboard to the review after a click. */
export function Button(properties) {
  function onMouseDown(event) {
    event.preventDefault();
    document.activeElement?.blur();
  }
  return h("button", { ...properties, onMouseDown });
}

/** Return the CSS classes that give an ear the colour of its verdict. */
export const verdictClasses = (card) => (unsavedWord(card.ear_id) ? "saving" : `${card.verdict} ${card.reviewed ? "decided" : "open"}`);

/** An ear's verdict, or the decision on it that is being saved. */
export function Status({ card }) {
  const word = unsavedWord(card.ear_id);
  return h("span", { className: "ec-status" }, word ? `saving: ${word}…` : card.status);
}

/** An Image, if there is one, with a box drawn on it. `box` is x, y, width and height, as shares of the picture. */
export function Boxed({ image, box, className = "", alt }) {
  const [left, top, width, height] = (box ?? []).map((share) => `${100 * share}%`);
  return h(
    "div",
    { className: `ec-picture ${className}` },
    image &&
      h(
        "div",
        { key: image.src, style: { "--ratio": image.naturalWidth / image.naturalHeight } },
        h("img", { src: image.src, alt, decoding: "sync", draggable: false }),
        box && h("span", { className: "ec-box", style: { left, top, width, height } }),
      ),
  );
}

/** Return a photo of an ear's subject, and their best other ears with those of the same side first. */
export function referencePictures(card) {
  const isUsable = ({ ear_id }) => ear_id !== card.ear_id && session.cards.get(ear_id)?.verdict !== "rejected";
  const others = (session.best.get(card.subject) ?? []).filter(isUsable);
  const sameSide = others.filter(({ side }) => side === card.side);
  const otherSide = others.filter(({ side }) => side !== card.side);
  return {
    face: others.length > 0 && picture("photo", others[0].ear_id),
    ears: [...sameSide, ...otherSide].slice(0, MAX_REFERENCE_EARS).map(({ ear_id }) => picture("crop", ear_id)),
  };
}

/** What an ear is to be compared with, to tell whether it is its subject's. */
export function References({ card }) {
  const { face, ears } = referencePictures(card);
  return h(
    "div",
    { className: "ec-others" },
    h("p", null, h("b", null, card.subject), ears.length ? ", and their best other ears" : " has no other kept ear."),
    h(Boxed, { image: face, className: "ec-face", alt: "The subject" }),
    ears.map((image, at) => h(Boxed, { key: at, image, alt: "One of their best ears" })),
  );
}
