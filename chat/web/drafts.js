// Saves what is in the field at each change, and brings it back after a reload or a closed tab.
//
// Each page saves under a key of its own, and holds a lock of that name while it is open. So a
// draft whose lock is free has no page, and the next page to open takes it.

import { asLine, field, fieldSource, giveBack, isStale } from "./field.js";
import { outgoing } from "./outbox.js";
import { erase, ifAllowed, keysWith, onStored, randomId, read, write } from "./storage.js";
import { withLock } from "./turns.js";

const DRAFT_PREFIX = "hermes-chat-draft:";
const DRAFT_VERSION = 1;
const ownDraft = DRAFT_PREFIX + randomId(8);

function saveDraft() {
  const draft = { version: DRAFT_VERSION, text: field.value, source: fieldSource() };
  if (draft.text) write(ownDraft, draft);
  else erase(ownDraft);
}

/** @param {{text: string, source?: any}} draft @returns {import("./field.js").Source | null} */
function sourceOfDraft({ text, source }) {
  if (typeof source?.line === "string") return source;
  // Release 1.1 saved the text alone.
  const same = outgoing().find(({ state, line }) => state === "failed" && line === asLine(text));
  return same ? { id: same.id, line: same.line, asked: false } : null;
}

/** @param {string} key */
function adopt(key) {
  const draft = read(key);
  if (draft?.version !== DRAFT_VERSION || typeof draft.text !== "string") return;
  const from = sourceOfDraft(draft);
  if (!isStale(draft.text, from)) giveBack(draft.text, from);
  erase(key);
}

export async function startDrafts() {
  field.addEventListener("input", saveDraft);
  saveDraft(); // typed before the script ran
  // A duplicated tab looks like a reload, and takes this tab's draft.
  onStored(ownDraft, saveDraft);
  addEventListener("pageshow", saveDraft); // in the back/forward cache it hears of no such thing
  const beforeReload = ifAllowed(() => sessionStorage.getItem(DRAFT_PREFIX));
  ifAllowed(() => sessionStorage.setItem(DRAFT_PREFIX, ownDraft));
  if (beforeReload) adopt(beforeReload);
  withLock(ownDraft, () => new Promise(() => {}));
  for (const key of keysWith(DRAFT_PREFIX).filter((other) => other !== ownDraft)) {
    await withLock(key, (free) => free && adopt(key), { ifAvailable: true });
  }
}
