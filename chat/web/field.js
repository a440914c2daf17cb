// The field that the visitor types in. Nothing here replaces text without keeping it.

import { byId } from "./elements.js";
import { failed, newOutgoing, onOutbox, outgoing, update } from "./outbox.js";

/** @typedef {import("./outbox.js").Outgoing} Outgoing */

/**
 * @typedef {object} Source the unsent message that the field's text was taken from
 * @property {string} id
 * @property {string} line
 * @property {boolean} asked the visitor pressed Edit; otherwise a failure put it there
 */

export const field = /** @type {HTMLTextAreaElement} */ (byId("command"));

// A send command, with what separates it from the message: the line breaks before a block, all
// spaces before a single line, and otherwise one space, since the rest are a block's indentation.
// Only in lower case: "Hermes is not answering" is a sentence.
export const SEND_COMMAND = /^\s*(hermes|feedback)(\s*\n|\s+(?=.*$)|\s|$)/;

/** @type {Source | null} */
let source = null;

export function fieldSource() {
  return source;
}

/** Without the space around it, except for the indentation of a block. @param {string} text */
export function asLine(text) {
  const line = text.trim();
  return line.includes("\n") ? text.trimEnd().replace(/^\s*\n/, "") : line;
}

/** @param {string} text @param {Source | null} from */
export function setField(text, from = null) {
  field.value = text;
  source = from;
  // Text that came back unasked is selected, so Enter retries it and typing starts a new line.
  if (from && !from.asked && text === from.line) field.setSelectionRange(0, text.length);
  field.dispatchEvent(new Event("input"));
}

/** @param {string} line */
export function clearFieldIfItHolds(line) {
  if (asLine(field.value) === line) setField("");
}

/** Into the field if that is free, and otherwise among the unsent messages.
 * @param {string} line @param {Source | null} from */
export function giveBack(line, from = null) {
  if (field.value.trim()) setAside(line, from);
  else setField(line, from);
}

/** @param {Outgoing} message */
export function edit({ id, line }) {
  const [draft, from] = [field.value, source];
  const begun = from?.id === id;
  setField(begun ? draft : line, { id, line, asked: true });
  if (!begun) setAside(draft, from);
  field.focus();
  field.setSelectionRange(field.value.length, field.value.length);
}

/** @param {string} draft @param {Source | null} from */
function setAside(draft, from) {
  const line = asLine(draft);
  const text = line.replace(SEND_COMMAND, "");
  const known = line === asLine(field.value) || outgoing().some((other) => other.line === line);
  if (!text || known) return;
  const original = failed(from?.id);
  update(newOutgoing(text, line), { state: "failed", note: "A draft, not sent.", returned: true });
  if (original) update(original, { state: "cancelled" });
}

/** The unsent message that `line` is a new wording of, if any. @param {string} line */
export function originalOf(line) {
  return asLine(field.value) === line ? failed(source?.id) : undefined;
}

/** Whether `text` is a mere copy of a message that has since been sent or dropped.
 * @param {string} text @param {Source | null} from */
export function isStale(text, from) {
  return from !== null && asLine(text) === asLine(from.line) && !failed(from.id);
}

export function fitField() {
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight}px`;
}

export function startField() {
  const clearIfStale = () => isStale(field.value, source) && setField("");
  onOutbox(clearIfStale);
  addEventListener("pageshow", clearIfStale); // the back/forward cache hears of no other tab
  // An emptied field starts a new message, and so does typing over text that came back unasked.
  field.addEventListener("beforeinput", () => {
    const all = field.selectionEnd - field.selectionStart === field.value.length;
    if (all && !source?.asked) source = null;
  });
  field.addEventListener("input", () => {
    if (!field.value) source = null;
  });
}
