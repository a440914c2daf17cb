// The keys and buttons that edit or run the line.

import { commandInLeftover, runTapped, runTyped } from "./commands.js";
import { byId } from "./elements.js";
import { asLine, field, fieldSource, fitField, SEND_COMMAND, setField } from "./field.js";
import { isSecondEnter } from "./presses.js";

const IME_KEY = 229;

/** @type {string[]} */
const typed = [];
let recalled = 0;

function runField() {
  const command = commandInLeftover();
  if (command) setField(command); // the leftover is still listed as unsent
  const line = asLine(field.value);
  field.focus();
  if (!line) return;
  recalled = typed.at(-1) === line ? typed.length : typed.push(line);
  runTyped(line);
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  // Safari ends a composition before it reports the Enter that chose the word.
  if (event.isComposing || event.keyCode === IME_KEY || event.shiftKey) return;
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (event.key === "Enter") {
    event.preventDefault();
    // Neither a key that is held down nor a double press on a button means "run".
    if (!event.repeat && !isSecondEnter(event)) runField();
  } else if (step && field.value === (typed[recalled] ?? "")) {
    // Only an untouched line is replaced, so an arrow key never loses a draft.
    event.preventDefault();
    recalled = Math.max(0, Math.min(typed.length, recalled + step));
    setField(typed[recalled] ?? "");
  }
}

function breakLine() {
  field.setRangeText("\n", field.selectionEnd, field.selectionEnd, "end");
  field.dispatchEvent(new Event("input"));
  if (field.selectionEnd === field.value.length) field.scrollTop = field.scrollHeight;
  field.focus();
}

function beginMessage() {
  if (!SEND_COMMAND.test(field.value)) setField(`hermes ${field.value}`, fieldSource());
  field.focus();
}

export function startPrompt() {
  byId("prompt").addEventListener("submit", (event) => {
    event.preventDefault();
    runField();
  });
  field.addEventListener("keydown", onKey);
  field.addEventListener("input", fitField);
  addEventListener("resize", fitField);
  byId("break").addEventListener("click", breakLine);
  byId("begin").addEventListener("click", beginMessage);
  for (const button of document.querySelectorAll("[data-run]")) {
    button.addEventListener("click", () => runTapped(button.textContent));
  }
}
