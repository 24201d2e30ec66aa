// The words that the page uses for keys and counts.

export const KEYS = {
  keep: ["K"],
  reject: ["X"],
  left: ["L"],
  right: ["R"],
  same: ["S"],
  different: ["D"],
  undo: ["U"],
  confirm: ["Enter"],
  back: ["B", "ArrowLeft"],
  forward: ["N", "ArrowRight"],
};

export const EAR_LABELS = { keep: "Keep", reject: "Reject", left: "Left ear", right: "Right ear", undo: "Undo", confirm: "Confirm" };
export const MOVE_LABELS = { back: "Back", forward: "Skip" };
export const CLEAR = "Clear decisions"; // the label of U where it drops the decisions of what is shown or selected
export const CONFIRM_REST = "Confirm the rest";
export const CONFIRM_AUDITED = "It passes the checks"; // the label of Enter on one ear of an audit, which keeps it
export const SIDES = "Sides are the person's own: a left ear has the face to its left.";

export const withCommas = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${withCommas(count)} ${noun}${count === 1 ? "" : "s"}`;
