"""What the limits on a tainted conversation add to a tool call in the real Hermes.

A sample is all four of Hermes's dispatchers around one call, with the plugin's callbacks in them
and a tool that does nothing. Hermes's own part is counted too, so the figure is an upper bound.
"""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .figures import Row, Timings
from .hermes import _CONFIG, _PYTHON, _last_line, _namespace
from .rig import Rig

_BOX = {"untrusted_text": True, "source": "market_creator", "text": "Will it snow? " * 10}
# Whether the conversation is tainted, the tool, and its result.
_CASES = {
    "in a conversation that is not tainted": (False, "read_file", json.dumps({"text": "x" * 7000})),
    "of a Delphi tool in a tainted one": (True, "delphi_list_markets", json.dumps([_BOX] * 30)),
    "of a tool that [taint] allows there": (True, "read_file", json.dumps({"text": "x" * 7000})),
}


def taint(rig: Rig) -> Iterator[Row]:
    runs = _last_line([*_namespace(), *_PYTHON, __name__, str(rig.count(5000, 200))], rig.environ)
    for name, seconds in runs.items():
        times = Timings(seconds)
        yield Row(f"Added to a tool call {name}", str(times), "under 0.2 ms", times.median < 0.2)


def _sample(count: int) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as home:
        (Path(home) / "config.yaml").write_text(json.dumps(_CONFIG))
        (policy := Path(home) / "policy.toml").write_text('[taint]\nallow = ["read_file"]\n')
        os.environ.update(HERMES_HOME=home, DELPHI_POLICY=str(policy))
        from hermes_cli.plugins import discover_plugins

        discover_plugins()
        _call("tainted", "delphi_get_market", json.dumps(_BOX))
        if _call("tainted", "terminal", "ran") == "ran":
            sys.exit("the limits are not in force, so there is nothing to measure")
        runs = {}
        for name, (is_tainted, tool, result) in _CASES.items():
            times = Timings()
            for _ in range(count):
                times.time(partial(_call, "tainted" if is_tainted else "clean", tool, result))
            runs[name] = list(times.seconds)
    return runs


def _call(session: str, tool: str, result: str) -> object:
    """In the order of Hermes 0.19's `handle_function_call`."""
    from hermes_cli import middleware, plugins

    ids = {"session_id": session, "task_id": session, "tool_call_id": "call"}
    arguments = middleware.apply_tool_request_middleware(tool, {"limit": 5}, **ids).payload
    given = plugins.resolve_pre_tool_block(tool, arguments, **ids)
    given = given or middleware.run_tool_execution_middleware(
        tool, arguments, lambda _: result, **ids
    )
    plugins.invoke_hook("post_tool_call", tool_name=tool, args=arguments, result=given, **ids)
    return given


if __name__ == "__main__":
    print(json.dumps(_sample(int(sys.argv[1]))))
