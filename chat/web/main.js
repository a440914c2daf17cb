// Starts the web terminal. The server joins this file and all that it imports into one script
// (../page.py), so top-level names must differ between files.

import { startDrafts } from "./drafts.js";
import { startField } from "./field.js";
import { startPresses } from "./presses.js";
import { startPrompt } from "./prompt.js";
import { pollQuietly, startReplies } from "./replies.js";
import { startResetQuestion } from "./reset.js";
import { startScreen } from "./screen.js";
import { sendWhatIsDue, startSender } from "./sender.js";
import { startSends } from "./sends.js";
import { warnBeforeLosingUnsaved } from "./storage.js";
import { startTray } from "./tray.js";

const POLL_MS = 30_000;

startScreen();
startField();
startPresses();
startPrompt();
startTray();
startSends();
startSender();
startDrafts();
startReplies();
startResetQuestion();
warnBeforeLosingUnsaved();
setInterval(() => {
  pollQuietly();
  sendWhatIsDue(); // what a tab that has closed left behind
}, POLL_MS);
