// An MCP server for the tests of our client. `act` misbehaves as its argument `how` says. The
// tools are read again from tools.json, beside this file, each time that they are listed.
"use strict";
const fs = require("node:fs");
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const text = (words) => ({ content: [{ type: "text", text: words }] });
const never = () => new Promise(() => {});
const notes = [];
const asked = new Map();

async function flood(stream) {
  for (;;) await new Promise((done) => stream.write("x".repeat(1 << 16), done));
}

const ACTS = {
  say: ({ words }) => text(words),
  show: (given) => text(JSON.stringify(given)),
  raw: ({ result }) => result,
  note: ({ words }) => text(JSON.stringify(words ? (notes.push(words), notes) : notes)),
  fail: ({ words }) => Promise.reject(new Error(words)),
  hang: never,
  crash: () => process.exit(3),
  flood: () => flood(process.stdout),
  flood_errors: () => flood(process.stderr),
  chatter: () => {
    for (let n = 0; n < 5000; n++) send({ method: "notifications/message" });
    return never();
  },
  garbage: (_, id) => (console.log(`{"jsonrpc":"2.0","id":${id},"result":{`), never()),
  hoard: () => {
    for (const kept = []; ; ) kept.push(Buffer.alloc(1 << 24, 1));
  },
  leave_later: () => (setTimeout(() => process.exit(0), 20), text("bye")),
  ask: ({ method }) =>
    new Promise((done) => {
      asked.set("q", (reply) => done(text(JSON.stringify(reply))));
      send({ id: "q", method, params: {} });
    }),
  poll: async ({ url }) => {
    for (;;) await fetch(url, { headers: { authorization: "none" } }).then((reply) => reply.text());
  },
  fetch: async ({ url, method }) => {
    const headers = { authorization: `Bearer ${process.env.MOODY_TOKEN}` };
    const reply = await fetch(url, { method, headers });
    return { ...text(await reply.text()), isError: !reply.ok };
  },
};

console.log("A banner, as many servers print.");
require("node:readline")
  .createInterface({ input: process.stdin })
  .on("line", async (line) => {
    const message = JSON.parse(line);
    const { id, method, params } = message;
    if (!method) return asked.get(id)(message);
    if (id === undefined) return;
    try {
      if (method === "initialize") send({ id, result: { protocolVersion: "2024-11-05" } });
      else if (method === "tools/call") {
        send({ id, result: await ACTS[params.arguments.how](params.arguments, id) });
      } else send({ id, result: { tools: JSON.parse(fs.readFileSync(`${__dirname}/tools.json`)) } });
    } catch (error) {
      send({ id, error: { code: -32603, message: error.stack } });
    }
  });
