// The worker: the only parser of upstream replies. It has no network, no key and no files.
//
// A frame is a 4-byte big-endian length, then that many bytes. Each frame that comes in holds an
// order (one line of JSON) and then a reply. The frame that goes out holds the part of the reply
// that the order asks for, or `null` if the reply is not a JSON object.
"use strict";
const { isUtf8 } = require("node:buffer");
const { readSync, writeSync } = require("node:fs");

/**
 * What to keep, as policy/reads.py defines it. `room` is the most bytes that the answer may take.
 * @typedef {{ [key: string]: Shape }} Fields
 * @typedef {number | [most: number, item: Shape] | Fields} Shape
 * @typedef {{ shape: Fields, room: number }} Order
 */

/** Stands for a value that is not kept. No field takes it for data, so the host sees the gap. */
const DROPPED = Object.freeze({});
// JSON.parse can need 20 times its input in heap, so a longer reply goes through `skim`.
const PARSED_WHOLE = 1 << 20;
const MOST_KEYS = 256;
const LONGEST_KEY = 64;
const LONGEST_NUMBER = 400;

/**
 * Cuts a parsed value down to its shape.
 * @param {any} value
 * @param {Shape} shape
 * @returns {unknown}
 */
function narrow(value, shape) {
  if (Array.isArray(shape)) {
    const [most, item] = shape;
    if (!Array.isArray(value)) return narrow(value, item);
    return value.slice(0, most).map((each) => narrow(each, item));
  }
  if (typeof value === "string") return cut(value, typeof shape === "number" ? shape : 0);
  if (typeof value === "number") return Number.isSafeInteger(value) ? value : DROPPED;
  if (typeof value !== "object" || value === null) return value;
  if (typeof shape === "number" || Array.isArray(value)) return DROPPED;
  /** @type {Record<string, unknown>} */
  const kept = {};
  for (const key in shape) {
    if (Object.hasOwn(value, key)) kept[key] = narrow(value[key], shape[key] ?? 0);
  }
  return kept;
}

/**
 * The first `most` code points, which is how Python counts.
 * @param {string} text
 * @param {number} most
 */
function cut(text, most) {
  if (text.length <= most) return text;
  // Each pair of surrogates takes one more UTF-16 unit. Counting them in bulk spares a slow loop.
  let end = most;
  for (let counted = 0; counted < Math.min(end, text.length); ) {
    const piece = text.slice(counted, end + 1); // with the other half of a pair at the cut
    counted = end;
    end += piece.length - piece.replace(/[\ud800-\udbff][\udc00-\udfff]/g, "_").length;
  }
  return text.slice(0, end);
}

/**
 * Parses a long reply in one pass. What the shape does not list, or has no room for, is stepped
 * over and never built, so JSON.parse sees only single strings and numbers of bounded length.
 * @param {Buffer} bytes
 * @param {Fields} root
 */
function skim(bytes, root) {
  const size = bytes.length;
  let at = 0;

  /** The next character that is not white space. */
  function peek() {
    let i = at;
    let byte = bytes[i];
    while (byte === 0x20 || byte === 0x0a || byte === 0x0d || byte === 0x09) byte = bytes[++i];
    at = i;
    return byte === undefined ? "" : String.fromCharCode(byte);
  }

  /** @param {string} allowed */
  function take(allowed) {
    const char = peek();
    if (!char || !allowed.includes(char)) throw new SyntaxError();
    at++;
    return char;
  }

  /**
   * From inside a string to its closing quote, or to about `stop`, but never into an escape.
   * @param {number} i
   * @param {number} stop
   */
  function walk(i, stop) {
    const data = bytes;
    while (i < stop) {
      const byte = data[i];
      if (byte === 0x22) break;
      i += byte !== 0x5c ? 1 : data[i + 1] === 0x75 ? 6 : 2;
    }
    return i;
  }

  /** Steps past the end of the array or object that `at` is inside. */
  function leave() {
    const [data, end] = [bytes, size]; // without the JIT, locals are much faster
    let i = at;
    for (let depth = 1; depth > 0; ) {
      if (i >= end) throw new SyntaxError();
      const byte = data[i++];
      if (byte === 0x5b || byte === 0x7b) depth++;
      else if (byte === 0x5d || byte === 0x7d) depth--;
      else if (byte === 0x22) i = walk(i, end) + 1;
    }
    at = i;
    return DROPPED;
  }

  /**
   * At least `most` code points of a string. One can take 12 bytes, as a pair of escapes.
   * @param {number} most
   * @returns {string}
   */
  function string(most) {
    take('"');
    const [start, end] = [at, walk(at, Math.min(size, at + 12 * most))];
    at = walk(end, size);
    take('"');
    return JSON.parse(`"${bytes.toString("utf8", start, end)}"`);
  }

  /** A number, true, false or null. */
  function word() {
    const start = at;
    let i = at;
    for (let b = bytes[i]; b && b > 0x20 && b !== 0x2c && b !== 0x5d && b !== 0x7d; )
      b = bytes[++i];
    at = i;
    return at - start > LONGEST_NUMBER ? DROPPED : JSON.parse(bytes.toString("utf8", start, at));
  }

  /** @param {[number, Shape]} shape */
  function array([most, item]) {
    /** @type {unknown[]} */
    const items = [];
    if (peek() === "]") return take("]") && items;
    while (items.length < most) {
      items.push(value(item));
      if (take(",]") === "]") return items;
    }
    leave();
    return items;
  }

  /** @param {Fields} shape */
  function object(shape) {
    /** @type {Record<string, unknown>} */
    const kept = {};
    if (peek() === "}") return take("}") && kept;
    for (let keys = 0; keys < MOST_KEYS; keys++) {
      const key = string(LONGEST_KEY);
      take(":");
      // Each repeat of a key could open another wide object, so only a few are put up with.
      if (Object.hasOwn(kept, key)) keys += MOST_KEYS / 4;
      if (Object.hasOwn(shape, key)) kept[key] = value(shape[key] ?? 0);
      else value(0);
      if (take(",}") === "}") return kept;
    }
    return leave();
  }

  /**
   * @param {Shape} shape
   * @returns {unknown}
   */
  function value(shape) {
    const first = peek();
    if (Array.isArray(shape)) return first === "[" ? take("[") && array(shape) : value(shape[1]);
    if (first === '"') return string(typeof shape === "number" ? shape : 0);
    if (first !== "{" && first !== "[") return word();
    at++;
    return first === "{" && typeof shape === "object" ? object(shape) : leave();
  }

  take("{");
  const document = object(root);
  if (peek()) throw new SyntaxError();
  return document;
}

/** @param {unknown} value */
const weigh = (value) => Buffer.byteLength(JSON.stringify(value));

/**
 * Makes a value fit into `room` bytes. Its parts get equal shares, and what a small part leaves
 * goes to the larger ones. So only the largest rows lose anything, and only their largest values.
 * @param {any} value
 * @param {number} whole the bytes that it takes now
 * @param {number} room
 * @returns {unknown}
 */
function fit(value, whole, room) {
  if (typeof value !== "object" || value === null) return DROPPED;
  const parts = Object.keys(value).map((key) => ({ key, size: weigh(value[key]) }));
  const punctuation = parts.reduce((rest, { size }) => rest - size, whole); // and keys
  let left = room - punctuation;
  if (left < 2 * parts.length) return DROPPED;
  parts.sort((a, b) => a.size - b.size);
  parts.forEach(({ key, size }, done) => {
    const share = Math.floor(left / (parts.length - done));
    if (size > share) value[key] = fit(value[key], size, share);
    left -= weigh(value[key]);
  });
  return value;
}

/** @param {Buffer} frame */
function answer(frame) {
  const line = frame.indexOf(0x0a);
  /** @type {Order} */
  const { shape, room } = JSON.parse(frame.toString("utf8", 0, line));
  const reply = frame.subarray(line + 1);
  let document;
  try {
    document = reply.length > PARSED_WHOLE ? skim(reply, shape) : JSON.parse(reply.toString());
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
  }
  const isObject = typeof document === "object" && document && !Array.isArray(document);
  if (!isObject || !isUtf8(reply)) return "null";
  const kept = narrow(document, shape);
  const text = JSON.stringify(kept);
  const size = Buffer.byteLength(text);
  return size > room ? JSON.stringify(fit(kept, size, room)) : text;
}

/**
 * Blocks: a worker has nothing else to do.
 * @param {number} size
 */
function read(size) {
  const bytes = Buffer.allocUnsafe(size);
  for (let filled = 0; filled < size; ) {
    const count = readSync(0, bytes, filled, size - filled, null);
    if (count === 0) process.exit(0);
    filled += count;
  }
  return bytes;
}

/** @param {string} text */
function send(text) {
  const frame = Buffer.from(`0000${text}`);
  frame.writeUInt32BE(frame.length - 4);
  for (let written = 0; written < frame.length; ) written += writeSync(1, frame, written);
}

// Code and memory are slow when first used. An idle worker uses them now, ahead of its call.
// One run on a reply of the usual size does more good than many on a short one.
const sample = JSON.stringify({ a: [{ b: "c" }], id: 2 ** 40, text: "0".repeat(6000) });
const order = JSON.stringify({ shape: { a: [1, { b: 9 }], id: 0, text: 9999 }, room: 9999 });
Buffer.from(`0000${answer(Buffer.from(`${order}\n${sample}`))}`).readUInt32BE();
Buffer.allocUnsafe(6000);
send("ready");
for (;;) send(answer(read(read(4).readUInt32BE())));
