// Sends the outbox in order. Any open tab may do it, one at a time, and none waits with the lock.

import { asChatError, failureLine } from "./errors.js";
import { onOutbox, outgoing, update } from "./outbox.js";
import { pauseAfter, postMessageOnce, WINDOW_MS } from "./server.js";
import { loadSession } from "./session.js";
import { ifAllowed } from "./storage.js";
import { oneAtATime, withLock } from "./turns.js";

/** @typedef {import("./outbox.js").Outgoing} Outgoing */

export const WAS_RESET = "❌ reset: The thread was reset before this message went.";
const TAKE_OVER_MS = 1000; // how long after its time another tab's held message is ours to send

/** @type {ReturnType<typeof setTimeout> | undefined} */
let wakeUp;
let leaving = false;
const sendInTurn = oneAtATime();

/** Resolves when all that can go now has gone. */
export async function sendWhatIsDue() {
  if (!waiting().length) return;
  await sendInTurn(async () => (await withLock("hermes-chat-send", drain)) || drain());
}

async function drain() {
  for (let [next] = waiting(); next && !leaving; [next] = waiting()) {
    const left = next.until - Date.now();
    if (next.token !== ifAllowed(loadSession)?.token) strand(next);
    // No pause is longer than a window, so a longer one means that the clock was set back.
    else if (left > 0 && left <= WINDOW_MS) return holdBehind(next);
    else await tryOnce(next);
  }
}

/** A message for a thread that was reset goes nowhere until the visitor says so.
 * @param {Outgoing} message */
export function strand(message) {
  update(message, { state: "failed", note: WAS_RESET, returned: true });
}

export function waiting() {
  return outgoing().filter(({ state }) => state !== "failed");
}

/** @param {Outgoing} first */
function holdBehind({ until, note }) {
  for (const message of waiting().filter((other) => other.until < until)) {
    update(message, { state: "held", until, note });
  }
  wakeAt(until);
}

/** @param {number} time */
function wakeAt(time) {
  clearTimeout(wakeUp);
  wakeUp = setTimeout(sendWhatIsDue, time - Date.now());
}

/** @param {Outgoing} message @param {{id: string, epoch: number}} receipt */
export function markSent(message, { id, epoch }) {
  update(message, { state: "sent", note: `✅ sent id=${id} epoch=${epoch}` });
}

/** @param {Outgoing} message */
async function tryOnce(message) {
  update(message, { state: "sending" });
  try {
    markSent(message, await postMessageOnce(message.token, message.text, message.id));
  } catch (thrown) {
    // If the page is closing, the next one sends it. If it has ended meanwhile, it stays so.
    if (leaving || !waiting().some(({ id }) => id === message.id)) return;
    const error = asChatError(thrown);
    const pause = pauseAfter(error, message.tries);
    if (pause === undefined) {
      update(message, { state: "failed", note: failureLine(error, true), returned: true });
    } else {
      const [until, tries] = [Date.now() + pause, error.retryAfterMs ? 0 : message.tries + 1];
      update(message, { state: "held", note: error.message, until, tries });
    }
  }
}

export function startSender() {
  onOutbox(({ state, until }, here) => !here && state === "held" && wakeAt(until + TAKE_OVER_MS));
  addEventListener("pagehide", () => {
    leaving = true;
  });
  addEventListener("pageshow", () => {
    leaving = false;
    sendWhatIsDue();
  });
}
