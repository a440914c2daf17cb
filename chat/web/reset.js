// Starts a fresh thread, after asking if that would leave something behind.

import { failureLine } from "./errors.js";
import { onOutbox } from "./outbox.js";
import { followThread, onReply, pollQuietly } from "./replies.js";
import { print, printQuestion } from "./screen.js";
import { sendWhatIsDue, strand, waiting } from "./sender.js";
import { cancel } from "./sends.js";
import { sleep } from "./server.js";
import { loadSession, newSession, onSessionChange } from "./session.js";
import { ifAllowed } from "./storage.js";

const GLANCE_MS = 3000;

/** Takes away the open question's buttons. @type {(() => void) | null} */
let closeQuestion = null;
/** The token at the time of that question. @type {string | undefined} */
let askedAbout;

/** Prints unread replies first. @param {boolean} alwaysAsk */
export async function askToReset(alwaysAsk) {
  const pending = await Promise.race([sendWhatIsDue().then(pollQuietly), sleep(GLANCE_MS)]);
  const held = waiting().length;
  const doubts = [];
  if (pending === true) doubts.push("A reply is pending, and you would never see it.");
  else if (pending !== false && !["bad_token", "config"].includes(pending?.code ?? "")) {
    doubts.push("The server cannot say whether a reply is pending.");
  }
  if (held) doubts.push(`Held messages: ${held}. A reset keeps them here, unsent.`);
  if (doubts.length === 0 && !alwaysAsk) return reset(strand);
  dropResetQuestion();
  askedAbout = ifAllowed(loadSession)?.token;
  closeQuestion = printQuestion([...doubts, "Start a fresh thread? Type yes or no."].join(" "), {
    "Yes, reset": () => reset(strand),
    ...(held > 0 && { "Reset and discard them": () => reset(cancel) }),
    "No, stay": stay,
  });
}

/** What `line` does as an answer to the open question, if it is one. @param {string} line */
export function answerToReset(line) {
  if (!closeQuestion) return undefined;
  if (/^(y|yes|hermes-reset)$/i.test(line)) return () => reset(strand);
  return /^(n|no)$/i.test(line) ? stay : undefined;
}

function dropResetQuestion() {
  closeQuestion?.();
  closeQuestion = null;
}

/** Ends the question, if one is open, as a "no" does. */
export function stay() {
  if (closeQuestion) print("note", "Nothing was reset.");
  dropResetQuestion();
}

/** A "yes" must not cover a thread or a message that came after the question, in any tab. And
 * after a reply, it may be meant for the operator. */
export function startResetQuestion() {
  onReply(stay);
  onOutbox(({ state }) => state === "queued" && stay());
  onSessionChange(() => ifAllowed(loadSession)?.token === askedAbout || dropResetQuestion());
}

/** @param {typeof strand} settle what becomes of each held message */
function reset(settle) {
  dropResetQuestion();
  try {
    newSession();
    followThread();
    for (const message of waiting()) if (message.state !== "sending") settle(message);
    print("good", "🔄 started a fresh thread");
  } catch (error) {
    print("bad", failureLine(error));
  }
}
