// The messages that the server has not confirmed. Each has a key of its own, so that two tabs
// never overwrite each other's.
//
//   queued -> sending -> sent            sent and cancelled end it
//                     -> held            waits out a 429 or 503, then is sending again
//                     -> failed          stays until it is retried, discarded or found in the thread

import { erase, keysWith, onStored, randomId, read, write } from "./storage.js";

const OUTBOX_PREFIX = "hermes-chat-outbox:";
const OUTBOX_VERSION = 1;
const ENDED = ["sent", "cancelled"];

/**
 * @typedef {object} Outgoing
 * @property {string} id its client_id, the same in every try
 * @property {string} text
 * @property {string} line what was typed, with the command
 * @property {string} token the thread that it was meant for
 * @property {number} order
 * @property {"queued" | "sending" | "held" | "failed" | "sent" | "cancelled"} state
 * @property {string} note why it is held or failed, or its receipt
 * @property {number} until when a held message is tried again
 * @property {number} tries
 * @property {boolean} returned its line may have been put back in the field
 */

/** @type {((message: Outgoing, here: boolean) => void)[]} */
const outboxListeners = [];

/** @param {any} value @returns {value is Outgoing} */
function isOutgoing(value) {
  const texts = ["id", "text", "line", "note"].every((name) => typeof value?.[name] === "string");
  return texts && value.version === OUTBOX_VERSION;
}

/** Oldest first. */
export function outgoing() {
  const all = keysWith(OUTBOX_PREFIX).map(read).filter(isOutgoing);
  return all.filter(({ state }) => !ENDED.includes(state)).sort((a, b) => a.order - b.order);
}

/** That message, if it waits for the visitor to retry or discard it. @param {string} [id] */
export function failed(id) {
  return outgoing().find((message) => message.id === id && message.state === "failed");
}

/** Not yet stored. @param {string} text @param {string} line @returns {Outgoing} */
export function newOutgoing(text, line) {
  const unset = { token: "", note: "", until: 0, tries: 0, returned: false };
  return { id: randomId(16), text, line, order: nextOrder(), state: "queued", ...unset };
}

export function nextOrder() {
  return (outgoing().at(-1)?.order ?? 0) + 1;
}

/** @param {Outgoing} message @param {Partial<Outgoing>} changes */
export function update(message, changes) {
  const changed = { ...message, ...changes, version: OUTBOX_VERSION };
  // Even an ended message is written first, since that is how other tabs learn its outcome.
  write(OUTBOX_PREFIX + message.id, changed);
  if (ENDED.includes(changed.state)) erase(OUTBOX_PREFIX + message.id);
  for (const listener of outboxListeners) listener(changed, true);
}

/** @param {(message: Outgoing, here: boolean) => void} listener `here`: this tab changed it */
export function onOutbox(listener) {
  outboxListeners.push(listener);
  onStored(OUTBOX_PREFIX, (_, value) => isOutgoing(value) && listener(value, false));
}
