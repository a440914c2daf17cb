import assert from "node:assert/strict";
import { test } from "node:test";
import { decodeFunctionData, encodeFunctionResult, type Hex, multicall3Abi, toHex } from "viem";
import { type Call, decodeResults, encodeCalls } from "../src/chain";
import { pack } from "../src/frames";
import { narrow } from "../src/shapes";

const GATEWAY: Hex = `0x${"2".repeat(40)}`;
const MARKET: Hex = `0x${"3".repeat(40)}`;
const MAX = 2n ** 256n - 1n;

const words = (...values: bigint[]): Hex =>
  `0x${values.map((value) => toHex(value, { size: 32 }).slice(2)).join("")}`;

function decode(name: string, success: boolean, returnData: Hex) {
  const result = [{ success, returnData }];
  const data = encodeFunctionResult({ abi: multicall3Abi, functionName: "aggregate3", result });
  return decodeResults([[GATEWAY, name, []]], data)[0];
}

test("a call is an aggregate3 item that may fail alone, with every digit kept", () => {
  const data = encodeCalls([[GATEWAY, "quoteBuyExactOut", [MARKET, "1", String(MAX)]]]);
  const callData = `0xfbc05cd6${words(BigInt(MARKET), 1n, MAX).slice(2)}`;
  assert.deepEqual(decodeFunctionData({ abi: multicall3Abi, data }), {
    functionName: "aggregate3",
    args: [[{ target: GATEWAY, allowFailure: true, callData }]],
  });
});

test("a function that is not listed cannot be encoded", () => {
  for (const name of ["redeem", "constructor"]) {
    const call: Call = [GATEWAY, name, []];
    assert.throws(() => encodeCalls([call]), /unknown function/);
  }
});

test("an LMSR quote gives the first of its three words", () => {
  assert.deepEqual(decode("quoteBuyExactOut", true, words(MAX, 2n, 3n)), [String(MAX)]);
});

test("a revert gives its selector, no data gives no values, and odd data gives null", () => {
  assert.equal(decode("spotPrice", false, `0x28d202ed${words(2n, 2n).slice(2)}`), "28d202ed");
  assert.equal(decode("spotPrice", false, "0x"), "");
  assert.deepEqual(decode("spotPrice", true, "0x"), []);
  assert.equal(decode("marketProxiesExist", true, words(32n, 2n, 1n)), null);
});

test("a reply is cut down to the listed keys, without inexact numbers or deep nesting", () => {
  const reply = { rows: [{ id: "a", n: 1.5, deep: [[1], { x: 1 }], other: 1 }, null] };
  assert.deepEqual(narrow(reply, { rows: { id: null, n: null, deep: null, toString: null } }), {
    rows: [{ id: "a", n: {}, deep: [{}, {}] }, null],
  });
});

test("a frame's length counts bytes", () => {
  assert.deepEqual([...pack("\u00e9")], [0, 0, 0, 2, 0xc3, 0xa9]);
});
