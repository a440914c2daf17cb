// Decides what a typed line means. A line leaves the field only once it is safe elsewhere.

import {
  asLine,
  clearFieldIfItHolds,
  field,
  fieldSource,
  giveBack,
  originalOf,
  SEND_COMMAND,
} from "./field.js";
import { printThread } from "./replies.js";
import { answerToReset, askToReset, stay } from "./reset.js";
import { print, printQuestion, printTyped } from "./screen.js";
import { cancelAll, send } from "./sends.js";

const USAGE = "Type hermes <message>, hermes-poll, hermes-history, hermes-cancel or hermes-reset.";
const NOT_CHAT = "chat is not a command here. Type hermes <message> instead.";

/** These take no words after them. @type {Map<string, (tapped: boolean) => unknown>} */
const COMMANDS = new Map(
  Object.entries({
    "hermes-poll": () => printThread(false),
    "feedback-inbox": () => printThread(false),
    "hermes-history": () => printThread(true),
    "hermes-cancel": cancelAll,
    "hermes-reset": startReset,
    chat: () => print("note", NOT_CHAT),
    help: () => print("note", USAGE),
  }),
);

/** A line that is no command, which Enter would now send.
 * @type {{line: string, withdraw: () => void} | null} */
let offer = null;
/** While a reset looks for a pending reply, it is not known which thread a message is for.
 * @type {Promise<unknown> | null} */
let resetting = null;
/** @type {Set<string>} */
const deferred = new Set();

/** @param {boolean} tapped a button can be hit by accident, so it always asks */
function startReset(tapped) {
  resetting = askToReset(tapped).finally(() => {
    resetting = null;
  });
}

/** @param {string} line */
export function runTyped(line) {
  if (resetting) {
    if (!deferred.has(line)) resetting.then(() => deferred.delete(line) && runTyped(line));
    deferred.add(line);
    return;
  }
  const accepted = offer?.line === line;
  const answer = answerToReset(line);
  const command = answer ?? COMMANDS.get(line.toLowerCase());
  const [prefix] = SEND_COMMAND.exec(line) ?? [];
  offer?.withdraw();
  offer = null;
  if (!answer) stay();
  if (command) {
    printTyped(line);
    clearFieldIfItHolds(line);
    command(false);
  } else if (prefix || accepted) {
    const text = line.slice(prefix?.length);
    printTyped(prefix ?? "hermes ", text);
    const kept = send(text, prefix ? line : `hermes ${line}`, originalOf(line));
    // A bare "hermes" would make a message of the next command.
    if (kept || !text) clearFieldIfItHolds(line);
    else giveBack(line);
  } else {
    offerToSend(line);
  }
}

/** A failure puts its line back in the field, selected, but a tap undoes the selection. This finds
 * a whole command that was then typed into that line. An added word would have a space beside it. */
export function commandInLeftover() {
  const from = fieldSource();
  if (!from) return undefined;
  const line = asLine(field.value);
  const added = line.length - from.line.length;
  for (let at = 0; added > 0 && at <= from.line.length; at++) {
    const part = line.slice(at, at + added);
    const isCommand = COMMANDS.has(part.toLowerCase()) || SEND_COMMAND.test(part);
    const rest = line.slice(0, at) + line.slice(at + added);
    if (isCommand && part === part.trim() && rest === from.line) return part;
  }
  return undefined;
}

/** @param {string} line */
function offerToSend(line) {
  giveBack(line);
  const cause = /^chat\s/i.test(line) ? NOT_CHAT : `Unknown command. ${USAGE}`;
  const withdraw = printQuestion(`${cause} Press Enter again to send your text to Hermes.`, {
    "Send as a message": () => {
      const edited = asLine(field.value) || line;
      offer = { line: edited, withdraw };
      runTyped(edited);
    },
  });
  offer = { line, withdraw };
}

/** A button's command, which leaves the field alone. @param {string} name */
export function runTapped(name) {
  printTyped(name);
  COMMANDS.get(name)?.(true);
}
