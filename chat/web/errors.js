// A failure with one of the contract's codes, and the line that reports it.

export const MAY_HAVE_ARRIVED = "The message may have arrived.";
const NO_ANSWER = "Check your connection and try again. If this goes on, tell the operator.";
const ADVICE = new Map([
  ["bad_token", "Run hermes-reset."],
  ["thread_full", "Run hermes-reset."],
  ["thread_limit", "Tell the operator."],
  ["throttled", "Try again in a minute."],
  ["timeout", NO_ANSWER],
  ["interrupted", NO_ANSWER],
]);

export class ChatError extends Error {
  /** @param {string} code @param {string} message @param {number} [retryAfterMs] */
  constructor(code, message, retryAfterMs) {
    super(message);
    this.code = code;
    this.retryAfterMs = retryAfterMs;
  }
}

/** @param {unknown} thrown */
export function asChatError(thrown) {
  return thrown instanceof ChatError ? thrown : new ChatError("error", String(thrown));
}

/** @param {unknown} thrown */
export function failureLine(thrown, sending = false) {
  const { code, message } = asChatError(thrown);
  const advice = ADVICE.get(code) ?? "";
  const doubt = sending && advice === NO_ANSWER ? `${MAY_HAVE_ARRIVED} A retry is safe. ` : "";
  return `❌ ${code}: ${message} ${doubt}${advice}`.trimEnd();
}
