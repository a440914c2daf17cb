// Frames on standard input and output: a 4-byte big-endian length, then that many bytes.
// Reads block: a worker has nothing else to do, and this needs no event loop.
import { readSync, writeSync } from "node:fs";

function readExactly(size: number): Buffer | null {
  const buffer = Buffer.allocUnsafe(size);
  for (let filled = 0; filled < size; ) {
    const count = readSync(0, buffer, filled, size - filled, null);
    if (count === 0) return null;
    filled += count;
  }
  return buffer;
}

/** The next frame, or null once the host has gone. */
export function receive(): string | null {
  const header = readExactly(4);
  return header && (readExactly(header.readUInt32BE())?.toString() ?? null);
}

export function pack(text: string): Buffer {
  const buffer = Buffer.from(`0000${text}`);
  buffer.writeUInt32BE(buffer.length - 4);
  return buffer;
}

export function send(text: string): void {
  const buffer = pack(text);
  for (let written = 0; written < buffer.length; ) written += writeSync(1, buffer, written);
}
