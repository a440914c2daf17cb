// The worker. It has no network, no key and no files; it serves the reads of one call and is killed.
import { receive, send } from "./frames";
import { answer, type Order, request } from "./reads";
import { rehearse } from "./rehearse";

rehearse();
send("ready");

for (let frame = receive(); frame !== null; frame = receive()) {
  const order: Order = JSON.parse(frame);
  send(request(order));
  const reply = receive();
  // An empty reply means that the request failed, which the host reports itself.
  if (reply) send(answer(order, reply));
}
