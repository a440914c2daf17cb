"""What a program is told when the broker answers in the host's place."""

import json
import math
from contextlib import suppress

from ..policy.bridges.decide import Reading
from ..policy.denials import Denial
from ..policy.failure import Failure
from ..sandbox.egress.transport import Reply

_STATUS = {"forbidden": 403, "config": 403, "rate_limited": 429, "timeout": 504}
# Clients show the message of either code, and retry neither.
_NOT_AVAILABLE, _SERVER_ERROR = -32601, -32000


def reply(failure: Failure, reading: Reading | None = None) -> Reply:
    status, code = _STATUS.get(failure.error_type, 502), failure.code
    opening = "Refused" if status < 500 else "Failed"
    message = f"{opening} at the hermes-gensyn-delphi broker: {failure.message}"
    headers = [("content-type", "application/json"), ("x-broker-reason", code)]
    if wait_ms := failure.extras.get("retry_after_ms"):
        headers.append(("retry-after", str(math.ceil(wait_ms / 1000))))
    # Clients look for the text under one of these two keys.
    answer: object = {"message": message, "error": message, "reason": code}
    with suppress(Denial):
        if reading and reading.asked.body and all("jsonrpc" in call for call in reading.calls):
            number = _NOT_AVAILABLE if failure.error_type == "forbidden" else _SERVER_ERROR
            error = {"code": number, "message": message}
            each = [{"jsonrpc": "2.0", "id": c.get("id"), "error": error} for c in reading.calls]
            status, answer = 200, each if isinstance(reading.json, list) else each[0]
    return Reply(status, headers, json.dumps(answer).encode())
