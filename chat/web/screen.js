// The output: prints lines, follows the newest, and announces a reply that is out of sight.

import { buttons, byId, element } from "./elements.js";

const MAX_LINES = 10_000; // more than a full thread has
const EDGE_PX = 16; // a line that shows less than this has not been seen
const TITLE = document.title;
const [view, log, announcement] = [byId("screen"), byId("log"), byId("unseen")];

/** @type {Set<Element>} */
const unseen = new Set();
let following = true;
let lastTop = 0;
/** @type {(() => void)[]} */
const seenListeners = [];

/** @param {string} kind @param {string} text */
export function print(kind, text) {
  const line = log.appendChild(element("div", kind, text));
  if (log.childElementCount > MAX_LINES) {
    const oldest = /** @type {Element} */ (log.firstElementChild);
    unseen.delete(oldest);
    oldest.remove();
  }
  return line;
}

/** A message has its own direction: the Latin command before it must not set it.
 * @param {string} command @param {string} message */
export function printTyped(command, message = "") {
  const line = print("typed", command);
  if (message) line.append(element("bdi", "", message));
  following = true;
}

/** @param {string} text */
export function printReply(text) {
  const line = print("reply", `🤖 ${text}`);
  unseen.add(line);
  if (document.hidden) document.title = `New reply · ${TITLE}`;
  return line;
}

/** @param {Element} reply */
export function isUnseen(reply) {
  return unseen.has(reply);
}

/** @param {() => void} listener called when a reply has come into sight */
export function onSeen(listener) {
  seenListeners.push(listener);
}

/** @param {string} text @param {import("./elements.js").Actions} answers
 * @returns {() => void} takes the buttons away */
export function printQuestion(text, answers) {
  const row = print("wait", text).appendChild(buttons(answers));
  following = true;
  return () => row.remove();
}

/** @param {string} text */
export function showStatus(text) {
  byId("state").textContent = text;
}

function follow() {
  if (!following) return;
  view.scrollTop = view.scrollHeight;
  // Stop at the start of a new reply, so that a long one is read from its top.
  const [first] = unseen;
  if (first && first.getBoundingClientRect().top < view.getBoundingClientRect().top) {
    first.scrollIntoView();
    following = false;
  }
  lastTop = view.scrollTop;
}

function noteWhatIsSeen() {
  const { top, bottom } = view.getBoundingClientRect();
  const inSight = [...unseen].filter((reply) => {
    const box = reply.getBoundingClientRect();
    return !document.hidden && box.bottom > top + EDGE_PX && box.top < bottom - EDGE_PX;
  });
  for (const reply of inSight) unseen.delete(reply);
  announcement.hidden = unseen.size === 0;
  if (inSight.length > 0) for (const listener of seenListeners) listener();
}

export function refreshView() {
  if (log.childElementCount > 0) follow();
  noteWhatIsSeen();
}

/** The focus is nearly always in the field, which would keep these keys to itself.
 * @param {KeyboardEvent} event */
function turnPage(event) {
  const direction = { PageUp: -1, PageDown: 1 }[event.key];
  if (!direction || event.ctrlKey || event.metaKey || event.altKey || event.shiftKey) return;
  event.preventDefault();
  view.scrollBy(0, direction * view.clientHeight * 0.9);
}

export function startScreen() {
  // A growing draft or a phone's keyboard shrinks the view. Only scrolling up stops the following.
  view.addEventListener("scroll", () => {
    const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 16;
    following = atEnd || (following && view.scrollTop >= lastTop);
    lastTop = view.scrollTop;
    noteWhatIsSeen();
  });
  document.addEventListener("keydown", turnPage);
  const sizes = new ResizeObserver(refreshView);
  sizes.observe(view);
  sizes.observe(log);
  announcement.addEventListener("click", () => [...unseen][0]?.scrollIntoView());
  document.addEventListener("visibilitychange", () => {
    document.title = TITLE;
    refreshView();
  });
}
