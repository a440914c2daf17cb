// What holds for every button: a double press counts once, and typing goes on in the field.

import { field } from "./field.js";

const DOUBLE_PRESS_MS = 500;
const SAME_SPOT_PX = 32;

/** @type {{button: Element, time: number, x: number, y: number} | null} */
let lastTap = null;
/** When a key pressed a button, if nothing was typed since. */
let lastKeyPress = -Infinity;

/** The first tap took its button away, and another has moved under the finger.
 * @param {MouseEvent} event @param {Element} button */
function isSecondTap({ timeStamp, x, y }, button) {
  if (!lastTap || lastTap.button === button) return false;
  const near = Math.hypot(x - lastTap.x, y - lastTap.y) < SAME_SPOT_PX;
  return near && timeStamp - lastTap.time < DOUBLE_PRESS_MS;
}

/** The first Enter pressed a button, so the second lands in the field. @param {Event} event */
export function isSecondEnter({ timeStamp }) {
  return timeStamp - lastKeyPress < DOUBLE_PRESS_MS;
}

/** @param {MouseEvent} event */
function onClick(event) {
  const button = /** @type {Element} */ (event.target).closest("button");
  if (!button) return;
  const byKey = event.detail === 0;
  if (byKey) {
    lastKeyPress = event.timeStamp;
  } else if (isSecondTap(event, button)) {
    event.preventDefault();
    event.stopPropagation();
  } else {
    lastTap = { button, time: event.timeStamp, x: event.x, y: event.y };
  }
  // After a tap on a phone, focus would raise the keyboard over what the button printed.
  if (byKey || !matchMedia("(pointer: coarse)").matches) field.focus();
}

export function startPresses() {
  document.addEventListener("click", onClick, { capture: true });
  field.addEventListener("beforeinput", () => {
    lastKeyPress = -Infinity;
  });
  // Focus is also lost by a click in the log, or when another tab takes a card away.
  document.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (/^\S$/u.test(key) && !ctrlKey && !metaKey) field.focus();
  });
}
