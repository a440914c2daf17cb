// V8 compiles a function when it first runs. A spare runs each once on made-up data before it says
// that it is ready, so that the real call does not pay for that.
import { pack } from "./frames";
import { answer, type Order, request } from "./reads";

const ADDRESS = `0x${"1".repeat(40)}` as const;
// Three results: [true], the number 7, and a revert.
const RESULT = [32, 3, 96, 288, 416, 1, 64, 96, 32, 1, 1, 1, 64, 32, 7, 0, 64, 4, 0];

export function rehearse(): void {
  const chain: Order = {
    read: "chain",
    multicall: ADDRESS,
    calls: [
      [ADDRESS, "marketProxiesExist", [[ADDRESS]]],
      [ADDRESS, "decimals", []],
      [ADDRESS, "quoteBuyExactOut", [ADDRESS, "0", "1"]],
    ],
  };
  const result = `0x${RESULT.map((word) => word.toString(16).padStart(64, "0")).join("")}`;
  pack(request(chain));
  pack(answer(chain, JSON.stringify({ result })));

  const rest: Order = { read: "rest", route: "", params: {}, shape: { rows: { id: null } } };
  pack(request(rest));
  pack(answer(rest, '{"rows":[{"id":"1"}]}'));
}
