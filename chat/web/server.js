// One request to the chat server, and how long to wait before another.

import { ChatError } from "./errors.js";
import { parsed } from "./storage.js";

export const WINDOW_MS = 600_000;
const TIMEOUT_MS = 20_000;
const BACKOFF_MS = [500, 1000, 2000, 4000, 8000, 16_000];

/** @typedef {{id: string, role: string, text: string, epoch: number, client_id?: string}} Said */
/** @typedef {{messages: Said[], cursor: number, awaiting: boolean, more?: boolean}} Page */

/** @param {number} ms @returns {Promise<undefined>} */
export function sleep(ms) {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

export function requireHttps() {
  if (!window.isSecureContext) {
    throw new ChatError("config", "Over plain http anyone could read the token. Use https.");
  }
}

/** @param {string} token @param {string} text @param {string} clientId
 * @returns {Promise<{id: string, epoch: number}>} */
export function postMessageOnce(token, text, clientId) {
  const fields = { text, client_id: clientId };
  return request(token, "api/chat/send", (body) => body.sent === true, fields);
}

/** @param {string} token @param {number} since @returns {Promise<Page>} */
export function fetchPage(token, since) {
  /** @param {any} body */
  const expected = (body) => Array.isArray(body.messages) && Number.isSafeInteger(body.cursor);
  return request(token, `api/chat/poll?since=${since}&client_ids=1`, expected);
}

/** Milliseconds until the next try, or undefined if there should be none.
 * @param {ChatError} error @param {number} tries how many pauses came before */
export function pauseAfter(error, tries) {
  if (!["rate_limited", "throttled"].includes(error.code)) return undefined;
  // Jitter, or clients that were throttled together would come back together.
  const backoff = BACKOFF_MS[tries];
  return error.retryAfterMs ?? (backoff && backoff * (1 + Math.random() / 4));
}

/** @param {string} token @param {string} path @param {(body: any) => boolean} expected
 * @param {object} [fields] */
async function request(token, path, expected, fields) {
  requireHttps();
  const json = fields && { "Content-Type": "application/json" };
  const abort = new AbortController();
  const timer = setTimeout(() => abort.abort(), TIMEOUT_MS);
  let status, body;
  try {
    const response = await fetch(path, {
      method: fields ? "POST" : "GET",
      headers: { Authorization: `Bearer ${token}`, ...json },
      body: JSON.stringify(fields),
      redirect: "error",
      signal: abort.signal,
    });
    [status, body] = [response.status, parsed(await response.text())];
  } catch {
    throw abort.signal.aborted
      ? new ChatError("timeout", `The chat server did not answer in ${TIMEOUT_MS / 1000} s.`)
      : new ChatError("interrupted", "The connection to the chat server failed.");
  } finally {
    clearTimeout(timer);
  }
  if (status === 200 && expected(body)) return body;
  throw refusal(status, body);
}

/** @param {number} status @param {any} body */
function refusal(status, body) {
  if (status === 503) {
    return new ChatError("throttled", "The server is busy (503). That is not your mistake.");
  }
  if (typeof body.error === "string" && typeof body.message === "string") {
    const wait = body.retry_after_ms > 0 ? Math.min(body.retry_after_ms, WINDOW_MS) : undefined;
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
