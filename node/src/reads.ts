// Turns an order into a request for the broker, and the broker's reply into an answer.
// A request names a route, never a URL. The host checks both, so key order matters.
import type { Hex } from "viem";
import { type Call, decodeResults, encodeCalls } from "./chain";
import { narrow, type Shape } from "./shapes";

export type Order =
  | { read: "rest"; route: string; params: Record<string, string>; shape: Shape }
  | { read: "graph"; route: string; query: string; variables: object; shape: Shape }
  | { read: "chain"; multicall: Hex; calls: Call[] };

export function request(order: Order): string {
  switch (order.read) {
    case "rest":
      return JSON.stringify({ request: { route: order.route, params: order.params } });
    case "graph": {
      const body = { query: order.query, variables: order.variables };
      return JSON.stringify({ request: { route: order.route, body } });
    }
    case "chain": {
      const params = [{ to: order.multicall, data: encodeCalls(order.calls) }, "latest"];
      const body = { jsonrpc: "2.0", id: 1, method: "eth_call", params };
      return JSON.stringify({ request: { route: "rpc", body } });
    }
  }
}

export function answer(order: Order, reply: string): string {
  const document = JSON.parse(reply);
  const value =
    order.read === "chain"
      ? decodeResults(order.calls, document.result)
      : narrow(document, order.shape);
  return JSON.stringify({ answer: value });
}
