// Encodes contract reads as one Multicall3 `aggregate3`, and decodes what comes back.
// viem's `multicall` action is not used: it reports a transport error as a revert of every item.
import {
  type AbiParameter,
  decodeAbiParameters,
  encodeAbiParameters,
  type Hex,
  toFunctionSelector,
} from "viem";

type Returns = "word" | "array" | "struct";
type Argument = string | string[];
export type Call = [to: Hex, name: string, args: Argument[]];
/** Decimal values, or a revert's selector, or null where the data cannot be read. */
export type Outcome = string[] | string | null;

const FUNCTIONS: Record<string, [inputs: string[], Returns]> = {
  marketProxiesExist: [["address[]"], "array"],
  quoteBuyExactOut: [["address", "uint256", "uint256"], "word"],
  quoteSellExactIn: [["address", "uint256", "uint256"], "word"],
  spotPrice: [["address", "uint256"], "word"],
  spotImpliedProbability: [["address", "uint256"], "word"],
  spotImpliedProbabilities: [["address", "uint256[]"], "array"],
  marketStatus: [["address"], "word"],
  getMarket: [["address"], "struct"],
  totalSupply: [["address", "uint256"], "word"],
  balanceOf: [["address", "address", "uint256"], "word"],
  TOKEN: [[], "word"],
  decimals: [[], "word"],
  getBlockNumber: [[], "word"],
};

const AGGREGATE3 = "0x82ad56cb";
const CALLS = [
  { type: "tuple[]", components: [{ type: "address" }, { type: "bool" }, { type: "bytes" }] },
] as const;
const RESULTS = [{ type: "tuple[]", components: [{ type: "bool" }, { type: "bytes" }] }] as const;

type Prepared = { selector: Hex; inputs: AbiParameter[]; returns: Returns };
const prepared = new Map<string, Prepared>();

// Hashing a signature is slow without the JIT, so each is hashed once, when first needed.
function prepare(name: string): Prepared {
  let found = prepared.get(name);
  if (!found) {
    const listed = Object.hasOwn(FUNCTIONS, name) && FUNCTIONS[name];
    if (!listed) throw new Error("unknown function");
    const [types, returns] = listed;
    const selector = toFunctionSelector(`${name}(${types.join(",")})`);
    found = { selector, inputs: types.map((type) => ({ type })), returns };
    prepared.set(name, found);
  }
  return found;
}

function typed(value: Argument): unknown {
  if (Array.isArray(value)) return value.map(typed);
  return value.startsWith("0x") ? value : BigInt(value);
}

export function encodeCalls(calls: Call[]): Hex {
  const items = calls.map(([to, name, args]): [Hex, boolean, Hex] => {
    const { selector, inputs } = prepare(name);
    return [to, true, `${selector}${encodeAbiParameters(inputs, args.map(typed)).slice(2)}`];
  });
  return `${AGGREGATE3}${encodeAbiParameters(CALLS, [items]).slice(2)}`;
}

// viem would convert hex a character at a time, which is slow without the JIT.
const bytes = (data: Hex): Buffer => Buffer.from(data.slice(2), "hex");

function decodeValues(data: Buffer, returns: Returns): string[] | null {
  const count = data.length / 32;
  if (count === 0) return [];
  if (!Number.isInteger(count)) return null;
  const type = `uint256[${returns === "word" ? 1 : count}]`;
  const words = (decodeAbiParameters([{ type }], data)[0] as bigint[]).map(String);
  if (returns !== "array") return words;
  return words[0] === "32" && words[1] === String(count - 2) ? words.slice(2) : null;
}

export function decodeResults(calls: Call[], data: Hex): Outcome[] {
  const [results] = decodeAbiParameters(RESULTS, bytes(data));
  return calls.map(([, name], index) => {
    const result = results[index];
    if (!result) throw new Error("too few results");
    const [success, returned] = result;
    return success ? decodeValues(bytes(returned), prepare(name).returns) : returned.slice(2, 10);
  });
}
