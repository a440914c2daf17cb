// The visitor's side of a send: starts, retries or cancels it, and prints how it went.

import { element } from "./elements.js";
import { ChatError, failureLine, MAY_HAVE_ARRIVED } from "./errors.js";
import { clearFieldIfItHolds, field, setField } from "./field.js";
import { newOutgoing, nextOrder, onOutbox, outgoing, update } from "./outbox.js";
import { print, showStatus } from "./screen.js";
import { markSent, sendWhatIsDue, WAS_RESET, waiting } from "./sender.js";
import { requireHttps } from "./server.js";
import { loadSession } from "./session.js";

/** @typedef {import("./outbox.js").Outgoing} Outgoing */

const MAX_TEXT = 4000;
const NOT_RECALLED = "It may have arrived before that: hermes-history shows whether it did.";

/** The last state of each message whose outcome this tab prints. @type {Map<string, string>} */
const watched = new Map();

/** True once the message is in the outbox.
 * @param {string} text @param {string} line @param {Outgoing} [original] what it was edited from */
export function send(text, line, original) {
  // The same text again is a retry. It keeps its client_id, so the server stores it once.
  const same = outgoing().find((other) => other.state === "failed" && other.text === text);
  return enqueue(same ?? newOutgoing(text, line), original);
}

/** @param {Outgoing} message @param {Outgoing} [original] the message that this one replaces */
export function enqueue(message, original) {
  try {
    checkLength(message.text);
  } catch (error) {
    print("bad", failureLine(error));
    return false;
  }
  if (original && original.id !== message.id) cancel(original);
  watched.set(message.id, "");
  try {
    requireHttps();
    const { token } = loadSession();
    print("note", "📨 Sending…");
    update(message, { state: "queued", token, order: nextOrder(), until: 0, tries: 0 });
    sendWhatIsDue();
  } catch (error) {
    // Listed as unsent, so that the field is free for the command that mends the cause.
    update(message, { state: "failed", note: failureLine(error), returned: true });
  }
  return true;
}

/** Ends the sends that the thread turns out to hold: only their answers were lost.
 * @param {import("./server.js").Said[]} thread */
export function confirmArrived(thread) {
  for (const message of outgoing()) {
    const stored = thread.find((said) => said.client_id === message.id);
    if (!stored) continue;
    if (message.state === "failed") {
      watched.set(message.id, message.state);
      printWithText("📬 arrived after all:", message);
    }
    markSent(message, stored);
  }
}

/** @param {string} label @param {Outgoing} message */
function printWithText(label, { text }) {
  print("note", label).append(element("p", "dropped", text));
}

/** @param {string} text */
function checkLength(text) {
  const length = [...text].length;
  if (length === 0) throw new ChatError("bad_request", "The text is blank.");
  if (length > MAX_TEXT) {
    const counts = `${length.toLocaleString("en")} characters and the limit is 4,000`;
    throw new ChatError("too_long", `The text has ${counts}. Shorten it.`);
  }
}

/** @param {Outgoing} message */
export function cancel(message) {
  watched.set(message.id, message.state);
  update(message, { state: "cancelled" });
}

export function cancelAll() {
  const stoppable = outgoing().filter(({ state }) => state !== "sending");
  if (stoppable.length === 0) print("note", "📭 no message is held");
  stoppable.forEach(cancel);
}

/** @param {Outgoing} message */
export function heldUntil({ until }) {
  return `Held until ${new Date(until).toLocaleTimeString("en-GB")}.`;
}

/** @param {Outgoing} message */
function report(message) {
  const { id, state, note, line } = message;
  // Once a failed message is on its way again, or dropped, Enter must not send it a second time.
  if (message.returned && ["queued", "cancelled"].includes(state)) clearFieldIfItHolds(line);
  if (state === "sent") showStatus("reply pending");
  if (!watched.has(id) || watched.get(id) === state) return;
  watched.set(id, state);
  if (state === "held") {
    const seconds = Math.max(0, Math.ceil((message.until - Date.now()) / 1000));
    print("wait", `🕒 ${note} Retrying in ${seconds} s. ${heldUntil(message)}`);
  } else if (state === "failed") {
    print("bad", note);
    if (note !== WAS_RESET && !field.value.trim()) setField(line, { id, line, asked: false });
  } else if (state === "sent") {
    print("good", note);
    watched.delete(id);
  } else if (state === "cancelled") {
    // With its text, since a thumb can miss and this may be the only copy.
    printWithText("🚫 cancelled:", message);
    if (note.includes(MAY_HAVE_ARRIVED)) print("wait", NOT_RECALLED);
  }
}

export function startSends() {
  for (const { id, state } of waiting()) watched.set(id, state);
  onOutbox(report);
}
