// Shows each unsent message above the field, with what can be done about it.

import { buttons, byId, element } from "./elements.js";
import { MAY_HAVE_ARRIVED } from "./errors.js";
import { edit, field, fieldSource } from "./field.js";
import { onOutbox, outgoing } from "./outbox.js";
import { cancel, enqueue, heldUntil } from "./sends.js";

/** @typedef {import("./outbox.js").Outgoing} Outgoing */

const [tray, trayCount] = [byId("outbox"), byId("count")];

/** The message whose card says that it is being edited. @type {string | undefined} */
let shownAsEdited;
/** Each card, by all that it shows. @type {Map<string, Element>} */
let cards = new Map();

function beingEdited() {
  const from = fieldSource();
  return from && (from.asked || field.value !== from.line) ? from.id : undefined;
}

/** @param {Outgoing} message */
function whyUnsent({ id, note }) {
  if (id === shownAsEdited) return "✏️ Your edit will replace this.";
  // The log has the whole line, which would fill a phone's list.
  return note.includes(MAY_HAVE_ARRIVED) ? "❌ No answer. It may have arrived." : note;
}

/** @param {Outgoing} message @returns {[string, import("./elements.js").Actions]} */
function describe(message) {
  if (message.state === "failed") {
    const actions = {
      Send: () => enqueue(message),
      Edit: () => edit(message),
      Discard: () => cancel(message),
    };
    return [whyUnsent(message), actions];
  }
  const note = message.state === "held" ? heldUntil(message) : "Held until the one before is sent.";
  return [`🕒 ${note}`, { Cancel: () => cancel(message) }];
}

/** @param {Outgoing} message */
function card(message) {
  const [note, actions] = describe(message);
  const made = element("li", "");
  made.append(element("p", "words", message.text), element("p", "wait", note), buttons(actions));
  return made;
}

/** A card that has not changed stays in place, so its button keeps the focus or a finger.
 * @param {Outgoing[]} messages */
function showCards(messages) {
  const before = cards;
  cards = new Map();
  for (const message of messages) {
    const key = JSON.stringify([message, describe(message)[0]]);
    cards.set(key, before.get(key) ?? card(message));
  }
  for (const [key, old] of before) if (!cards.has(key)) old.remove();
  for (const [at, each] of [...cards.values()].entries()) {
    if (tray.children[at] !== each) tray.insertBefore(each, tray.children[at] ?? null);
  }
}

function drawTray() {
  shownAsEdited = beingEdited();
  const all = outgoing();
  const first = all.find(({ state }) => state !== "failed");
  const shown = all.filter((one) => one.state !== "sending" && (one !== first || one.until > 0));
  const grew = shown.length > tray.childElementCount;
  showCards(shown);
  if (grew) tray.lastElementChild?.scrollIntoView();
  trayCount.textContent = shown.length ? `${shown.length} unsent` : "";
}

export function startTray() {
  onOutbox(drawTray);
  field.addEventListener("input", () => beingEdited() === shownAsEdited || drawTray());
  // Also when it returns from the back/forward cache, where it heard nothing from other tabs.
  addEventListener("pageshow", drawTray);
}
