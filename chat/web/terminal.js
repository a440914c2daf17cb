// The web terminal. Text reaches the page only through `print`, which sets textContent.

const STORAGE_KEY = "hermes-chat";
const VERSION = 1;
const MAX_TEXT = 4000;
const MAX_LINES = 2000;
const POLL_MS = 30_000;
const TIMEOUT_MS = 20_000;
const WINDOW_MS = 600_000;
const BACKOFF_MS = [500, 1000, 2000, 4000, 8000, 16_000];
const ADVICE = new Map([
  ["bad_token", "Run hermes-reset."],
  ["thread_full", "Run hermes-reset."],
  ["thread_limit", "Tell the operator."],
  ["throttled", "Try again in a minute."],
]);
// Controls, direction overrides and tag characters, except those of an emoji flag.
const HIDDEN =
  /(\u{1f3f4}\u{e0067}\u{e0062}[\u{e0061}-\u{e007a}]{3}\u{e007f})|[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e007f}]/gu;

const [screen, log, state, form, field] = ["screen", "log", "state", "prompt", "command"].map(
  (id) => document.getElementById(id),
);

class ChatError extends Error {
  constructor(code, message, retryAfterMs) {
    super(message);
    this.code = code;
    this.retryAfterMs = retryAfterMs;
  }
}

function print(kind, text) {
  const following = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 80;
  const line = document.createElement("div");
  line.className = kind;
  line.textContent = text
    .replaceAll("\r\n", "\n")
    .replace(HIDDEN, (found, flag) => flag ?? `\\u{${found.codePointAt(0).toString(16)}}`);
  log.append(line);
  if (log.childElementCount > MAX_LINES) log.firstElementChild.remove();
  if (following || kind === "typed") screen.scrollTop = screen.scrollHeight;
}

function printFailure(error, sending = false) {
  let advice = ADVICE.get(error.code) ?? "";
  if (sending && ["timeout", "interrupted"].includes(error.code)) {
    advice = "The message may have arrived.";
  }
  print("bad", `❌ ${error.code ?? "error"}: ${error.message} ${advice}`.trimEnd());
}

// The token and the cursor. They are read afresh each time, since other tabs share them.

let unsaved = null;

function randomId(bytes) {
  const values = crypto.getRandomValues(new Uint8Array(bytes));
  return Array.from(values, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function stored() {
  let session;
  try {
    session = unsaved ?? JSON.parse(localStorage.getItem(STORAGE_KEY));
  } catch (error) {
    return error instanceof SyntaxError ? {} : null;
  }
  if (session?.version > VERSION) {
    throw new ChatError("config", "A newer version of this page saved your thread. Reload.");
  }
  return session;
}

function save(token, cursor) {
  const session = { version: VERSION, token, cursor };
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(session));
    unsaved = null;
  } catch {
    if (!unsaved) print("wait", "This browser saves nothing, so a reload will lose the thread.");
    unsaved = session;
  }
  return session;
}

function load() {
  const session = stored() ?? save(randomId(32), 0);
  if (!/^[\w-]{32,128}$/.test(session.token) || !Number.isSafeInteger(session.cursor)) {
    throw new ChatError("bad_token", "The saved token is damaged.");
  }
  return session;
}

// The server.

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function exchange(token, path, fields) {
  if (!window.isSecureContext) {
    throw new ChatError("config", "Over plain http anyone could read the token. Use https.");
  }
  const json = fields && { "Content-Type": "application/json" };
  const abort = new AbortController();
  const timer = setTimeout(() => abort.abort(), TIMEOUT_MS);
  try {
    const response = await fetch(path, {
      method: fields ? "POST" : "GET",
      headers: { Authorization: `Bearer ${token}`, ...json },
      body: JSON.stringify(fields),
      redirect: "error",
      signal: abort.signal,
    });
    return [response.status, await response.text()];
  } catch {
    throw abort.signal.aborted
      ? new ChatError("timeout", `The chat server did not answer in ${TIMEOUT_MS / 1000} s.`)
      : new ChatError("interrupted", "The connection to the chat server failed.");
  } finally {
    clearTimeout(timer);
  }
}

function parsed(text) {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    return {};
  }
}

function refusal(status, body) {
  if (status === 503) {
    return new ChatError("throttled", "The server is busy (503). That is not your mistake.");
  }
  if (typeof body.error === "string" && typeof body.message === "string") {
    const wait = body.retry_after_ms >= 0 ? Math.min(body.retry_after_ms, WINDOW_MS) : undefined;
    return new ChatError(body.error, body.message, wait);
  }
  if (status === 413) return new ChatError("too_large", "The message is too large. Shorten it.");
  if (status === 429) return new ChatError("rate_limited", "Too many requests.");
  if (status === 502 || status === 504) {
    return new ChatError(
      "interrupted",
      `The proxy got no answer from the chat server (${status}).`,
    );
  }
  return new ChatError("bad_response", `Unexpected answer (${status}).`);
}

async function request(token, path, { fields, expected, retry }) {
  for (let attempt = 0; ; attempt++) {
    const [status, text] = await exchange(token, path, fields);
    const body = parsed(text);
    if (status === 200 && expected(body)) return body;
    const error = refusal(status, body);
    if (!retry || ![429, 503].includes(status) || attempt === BACKOFF_MS.length) throw error;
    const pause = error.retryAfterMs ?? BACKOFF_MS[attempt] * (1 + Math.random() / 4);
    print("wait", `🕒 ${error.message} Retrying in ${Math.ceil(pause / 1000)} s.`);
    await sleep(pause);
  }
}

// Sends go one at a time, to keep their order. So do polls, or a reply could print twice.
function queue() {
  let last = Promise.resolve();
  return (job) => {
    const result = last.then(job);
    last = result.catch(() => {});
    return result;
  };
}
const [inSendOrder, inPollOrder] = [queue(), queue()];

// The commands.

async function send(text) {
  print("note", "📨 Sending…");
  try {
    const length = [...text].length;
    if (length === 0) throw new ChatError("bad_request", "The text is blank.");
    if (length > MAX_TEXT) {
      const counts = `${length.toLocaleString("en")} characters and the limit is 4,000`;
      throw new ChatError("too_long", `The text has ${counts}. Shorten it.`);
    }
    const { token } = load();
    const fields = { text, client_id: randomId(16) };
    const expected = (body) => body.sent === true;
    const receipt = await inSendOrder(() =>
      request(token, "api/chat/send", { fields, expected, retry: true }),
    );
    print("good", `✅ sent id=${receipt.id} epoch=${receipt.epoch}`);
    if (stored()?.token === token) state.textContent = "reply pending";
  } catch (error) {
    printFailure(error, true);
  }
}

async function printReplies(retry) {
  const expected = (body) => Array.isArray(body.messages) && Number.isSafeInteger(body.cursor);
  let replies = 0;
  for (;;) {
    const { token, cursor } = load();
    const page = await request(token, `api/chat/poll?since=${cursor}`, { expected, retry });
    const now = load();
    if (now.token !== token) continue; // reset while the poll was under way
    for (const message of page.messages.filter(({ role }) => role === "hermes")) {
      print("reply", `🤖 ${message.text}`);
      replies++;
    }
    if (page.cursor > now.cursor) save(token, page.cursor);
    state.textContent = page.awaiting ? "reply pending" : "";
    if (!page.more || page.cursor <= cursor) return { replies, awaiting: page.awaiting };
  }
}

async function poll() {
  try {
    // A send that was just typed counts, but one that is waiting out a limit must not block this.
    await Promise.race([inSendOrder(() => {}), sleep(2000)]);
    const { replies, awaiting } = await inPollOrder(() => printReplies(true));
    if (awaiting) print("wait", "⏳ waiting for Hermes");
    else if (replies === 0) print("note", "📭 no new replies");
  } catch (error) {
    printFailure(error);
  }
}

async function pollQuietly() {
  try {
    const { replies } = await inPollOrder(() => printReplies(false));
    if (replies > 0 && document.hidden) document.title = "New reply · Operator chat";
  } catch (error) {
    state.textContent = `not connected (${error.code})`;
  }
}

function reset() {
  try {
    stored(); // refuses to overwrite a newer version
    save(randomId(32), 0);
    state.textContent = "";
    print("good", "🔄 started a fresh thread");
  } catch (error) {
    printFailure(error);
  }
}

const USAGE = "Type hermes <message>, hermes-poll or hermes-reset.";
const COMMANDS = new Map([
  ["hermes", send],
  ["feedback", send],
  ["hermes-poll", poll],
  ["feedback-inbox", poll],
  ["hermes-reset", reset],
  ["chat", () => print("note", "chat is not a command here. Type hermes <message> instead.")],
  ["help", () => print("note", USAGE)],
]);

// The prompt.

const typed = [];
let recalled = 0;

function fill(text) {
  field.value = text;
  fit();
  field.focus();
}

function fit() {
  field.style.height = "auto";
  field.style.height = `${field.scrollHeight}px`;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const line = field.value.trim();
  fill("");
  if (!line) return;
  recalled = typed.push(line);
  print("typed", line);
  const [word] = line.split(/\s/, 1);
  const command = COMMANDS.get(word.toLowerCase());
  if (command) command(line.slice(word.length).trim());
  else print("note", `Unknown command. ${USAGE}`);
});

field.addEventListener("input", fit);
field.addEventListener("keydown", (event) => {
  if (event.isComposing || event.shiftKey) return;
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (event.key === "Enter") {
    event.preventDefault();
    form.requestSubmit();
  } else if (step && field.value === (typed[recalled] ?? "")) {
    // Only an untouched line is replaced, so an arrow key never loses a draft.
    event.preventDefault();
    recalled = Math.max(0, Math.min(typed.length, recalled + step));
    fill(typed[recalled] ?? "");
  }
});

for (const button of document.querySelectorAll("[data-fill]")) {
  button.addEventListener("click", () => fill(button.dataset.fill));
}
document.addEventListener("visibilitychange", () => {
  document.title = "Operator chat";
});

setInterval(pollQuietly, POLL_MS);
pollQuietly();
