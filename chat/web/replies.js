// Reads the thread: new replies, or all of it.
//
// Each tab has a position of its own, so every open tab prints a reply once. The saved cursor only
// says where the next page to open starts, so it stops before a reply that nobody has seen.

import { byId, element } from "./elements.js";
import { asChatError, failureLine } from "./errors.js";
import { isUnseen, onSeen, print, printReply, refreshView, showStatus } from "./screen.js";
import { sendWhatIsDue } from "./sender.js";
import { confirmArrived } from "./sends.js";
import { fetchPage, pauseAfter, sleep } from "./server.js";
import { loadSession, markRead, onSessionChange } from "./session.js";
import { ifAllowed } from "./storage.js";
import { oneAtATime } from "./turns.js";

const SEND_GRACE_MS = 2000;
const PRUNED = "📭 the server no longer has this thread: the operator deletes old ones";

let position = { token: "", cursor: 0 };
/** New replies, each with the position just before it. @type {{line: Element, before: number}[]} */
let unread = [];
/** @type {(() => void)[]} */
const replyListeners = [];
const readInTurn = oneAtATime(); // or a reply could print twice

/** Moves to the saved thread if that is a new one. Says whether it was. */
export function followThread() {
  const { token } = loadSession();
  if (token === position.token) return false;
  position = { token, cursor: 0 };
  unread = [];
  showStatus("");
  return true;
}

/** @param {string} token @param {number} since @param {boolean} patient */
async function pageAfter(token, since, patient) {
  for (let tries = 0; ; tries++) {
    try {
      return await fetchPage(token, since);
    } catch (thrown) {
      const error = asChatError(thrown);
      const pause = patient ? pauseAfter(error, tries) : undefined;
      if (pause === undefined) throw error;
      print("wait", `🕒 ${error.message} Retrying in ${Math.ceil(pause / 1000)} s.`);
      await sleep(pause);
    }
  }
}

/** @param {{patient?: boolean, whole?: boolean}} how `whole`: from the start, and both sides */
async function readThread({ patient = false, whole = false }) {
  noticeReset();
  const reader = position;
  let [since, printed] = [whole ? 0 : reader.cursor, 0];
  for (;;) {
    const page = await pageAfter(reader.token, since, patient);
    noticeReset();
    if (reader !== position) return readThread({ patient, whole });
    confirmArrived(page.messages);
    for (const said of page.messages) {
      const isNew = said.epoch > reader.cursor;
      if (whole || said.role === "hermes") {
        printSaid(said, isNew);
        printed++;
      }
      if (isNew) reader.cursor = said.epoch;
    }
    reader.cursor = Math.max(reader.cursor, page.cursor);
    refreshView();
    saveWhatIsSeen();
    showStatus(page.awaiting ? "reply pending" : "");
    if (!page.more || page.cursor <= since) return { printed, awaiting: page.awaiting };
    since = page.cursor;
  }
}

/** @param {import("./server.js").Said} said @param {boolean} isNew */
function printSaid({ role, text }, isNew) {
  if (role === "hermes") for (const listener of replyListeners) listener();
  if (role !== "hermes") print("mine", `👤 ${text}`);
  else if (isNew) unread.push({ line: printReply(text), before: position.cursor });
  else print("reply", `🤖 ${text}`);
}

/** @param {() => void} listener called just before a reply prints */
export function onReply(listener) {
  replyListeners.push(listener);
}

function noticeReset() {
  const hadThread = position.token !== "";
  if (followThread() && hadThread) print("wait", "🔄 another tab started a fresh thread");
}

function saveWhatIsSeen() {
  unread = unread.filter(({ line }) => isUnseen(line));
  markRead({ token: position.token, cursor: unread[0]?.before ?? position.cursor });
}

/** @param {boolean} whole */
export async function printThread(whole) {
  try {
    // A send that was just typed counts, but a slow one must not block this.
    await Promise.race([sendWhatIsDue(), sleep(SEND_GRACE_MS)]);
    const { printed, awaiting } = await readInTurn(() => readThread({ patient: true, whole }));
    if (awaiting) print("wait", "⏳ waiting for Hermes");
    else if (!printed && !whole) print("note", "📭 no new replies");
    else if (!printed) print("note", position.cursor ? PRUNED : "📭 no messages in this thread");
  } catch (error) {
    print("bad", failureLine(error));
  }
}

/** Resolves to whether a reply is pending, or to the failure. */
export async function pollQuietly() {
  try {
    return (await readInTurn(() => readThread({}))).awaiting;
  } catch (thrown) {
    const error = asChatError(thrown);
    showStatus(`not connected (${error.code})`);
    return error;
  }
}

export async function startReplies() {
  position = { ...(ifAllowed(loadSession) ?? position) };
  onSeen(() => ifAllowed(saveWhatIsSeen));
  onSessionChange(() => {
    ifAllowed(noticeReset);
    if ((ifAllowed(loadSession)?.cursor ?? 0) > position.cursor) pollQuietly();
  });
  document.addEventListener("visibilitychange", () => document.hidden || pollQuietly());
  const hint = element("div", "note", "You have an earlier conversation: hermes-history shows it.");
  const known = position.cursor > 0;
  if (known) byId("log").prepend(hint);
  await pollQuietly();
  // A message that was sent just before the reload had not moved the cursor yet.
  if (!known && position.cursor > 0) byId("log").prepend(hint);
}
