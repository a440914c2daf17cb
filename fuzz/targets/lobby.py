"""Whatever people write and the model answers, nobody gets more from the lobby than their role.

The lobby, the policy file, the gate and the stores on disk are real. `surroundings` plays the rest
and judges it. Delphi's tools get no key and no Node, so a call that is let in goes no further.
"""

import json
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ...base.files import locked, replace_file
from ...gate.settings import Settings
from ...lobby.lobby import Lobby
from ...lobby.message import Message, Outcome
from ...tools.client import Delphi
from ..generate.visits import BAN, OWNER, Visits
from ..target import Case, Choices, Data, Target, forbid, shorter
from .results import captured_log
from .surroundings import MARK, Surroundings, Visit

PATIENCE_SECONDS = 120  # for a round whose model takes no time at all

_PLATFORM = "telegram"
_FLAGS = ("forwarded", "unproven", "has_attachment")


class _Watched(Delphi):
    around: Surroundings

    def call(self, tool: str, arguments: object = None, caller: Any = "local") -> dict[str, Any]:
        result = super().call(tool, arguments, caller)
        self.around.note_call(tool, result)
        return result


def _toml(limits: Data, policy: Data) -> bytes:
    settings = {
        "gateway.public" if policy["mode"] == "public" else "gateway.guard": [_PLATFORM],
        "gateway.concurrent_turns": policy["concurrent_turns"],
        "text.links": policy["links"],
        f'callers."{_PLATFORM}:{OWNER}"': "owner",
        **{f'callers."{_PLATFORM}:{user}"': role for user, role in policy["callers"].items()},
    }
    if policy["mode"] == "off":
        settings["gateway.guard"] = ["discord"]
    for role, toolsets in policy["toolsets"].items():
        rights = {
            **limits,
            "turns_per_minute": 50,
            "scopes": policy["scopes"],
            "toolsets": toolsets,
        }
        settings |= {f"roles.{role}.{key}": value for key, value in rights.items()}
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in settings.items()]
    return "".join([*lines, "[broken" * (policy["mode"] == "broken")]).encode()


class _Run:
    """One case, in a home of its own."""

    def __init__(self, home: str, data: Data) -> None:
        self.around, self.running = Surroundings(data["limits"], data["policy"]), ExitStack()
        self._limits, self._file = data["limits"], Path(home, "policy.toml")
        self._written = self._write(data["policy"])
        self._settings = Settings(
            {"HERMES_HOME": home, "PATH": home, "DELPHI_POLICY": str(self._file)}
        )

    def start(self) -> None:
        self.running.close()
        around, delphi = self.around, self.running.enter_context(_Watched(self._settings))
        delphi.around = around
        self._lobby = Lobby(delphi.runtime, delphi, around, around)
        self.running.callback(self._lobby.close)
        self.running.callback(around.may_answer.set)

    def play(self, given: Data) -> None:
        around, first = self.around, len(self.around.visits)
        around.busy.clear()
        around.may_answer.clear()
        around.visits += [self._visit(at, x) for at, x in enumerate(given["messages"], first)]
        if "policy" in given:
            around.policies = [around.policies[0], given["policy"]]
        sent = {self._lobby.receive(x.message, x): x for x in around.visits[first:]}

        def wake_at_the_last(_: object) -> None:
            if all(x.done() for x in sent):
                around.busy.set()

        for future in sent:
            future.add_done_callback(wake_at_the_last)
        around.busy.wait(PATIENCE_SECONDS * bool(sent))
        if "policy" in given:
            self._check_file(sent.values())
            self._written = self._write(given["policy"])
        if given.get("restart") == "during":
            self._lobby.close()
        around.may_answer.set()
        left = wait(sent, PATIENCE_SECONDS).not_done
        forbid("message never finished", left and f"{len(left)} of {len(sent)}")
        self._check_file(sent.values())
        self._note(sent)
        around.policies = around.policies[-1:]
        if "restart" in given:
            self.start()

    def _visit(self, number: int, given: Data) -> Visit:
        """Whatever can reach the model is marked, so that it is known in any request."""
        text, quoted, mark = given["text"], given.get("quoted", ""), f"visit{number}mark "
        is_command = text.startswith("/") and not given.get("forwarded")
        message = Message(
            _PLATFORM,
            given["user"],
            given["chat"] or f"with {given['user']}",
            text if is_command or not text else mark + text,
            direct=not given["chat"],
            thread=given.get("thread", ""),
            quoted=mark + quoted if quoted or is_command else "",
            **{flag: given.get(flag, False) for flag in _FLAGS},
        )
        return Visit(self.around, message, given["script"])

    def _write(self, policy: Data) -> bytes:
        with locked(self._file.parent):  # An owner's ban may be editing it.
            replace_file(self._file, text := _toml(self._limits, policy))
        return text

    def _check_file(self, visits: Iterable[Visit]) -> None:
        now = self._file.read_bytes()
        typed = (x for x in visits if x.is_by_owner and not x.message.forwarded)
        may_ban = any(x.message.text == BAN for x in typed)
        forbid("policy edited by a stranger", now != self._written and not may_ban and BAN)
        self._written = now

    def _note(self, sent: dict[Future[Outcome], Visit]) -> None:
        visits = self.around.visits
        for number, (future, visit) in enumerate(sent.items(), len(visits) - len(sent)):
            self.around.outcomes.add(future.result().value)
            if visit.message.text == "/new" and future.result() is Outcome.ANSWERED:
                for earlier in visits[:number]:
                    earlier.is_forgotten |= earlier.conversation == visit.conversation


class Strangers(Target):
    name = "lobby"
    share = 10
    watches = ("lobby/", "gate/access", "gate/budgets", "gate/quota/", "policy/decide")
    needs = ("limits policy rounds",)
    shrinks = ()

    def prepare(self) -> None:
        self._log = self.stack.enter_context(captured_log())

    def generate(self, choices: Choices) -> Case:
        return Visits(choices, self.corpus).case()

    def check(self, data: Data) -> Iterable[str]:
        self._log.clear()
        with tempfile.TemporaryDirectory() as home:
            run = _Run(home, data)
            with run.running:
                run.start()
                for given in data["rounds"]:
                    run.play(given)
                    if run.around.broken:
                        raise run.around.broken[0]
        for line in self._log:
            forbid("stranger's words in the log", MARK.search(line) and line[:200])
            # A scripted crash of the model is an ArithmeticError.
            is_fault = "lobby failed" in line and "ArithmeticError" not in line
            forbid("internal error", is_fault and " ".join(line.split()[:5] + line.split()[-20:]))
        return run.around.outcomes

    def smaller(self, data: Data) -> Iterator[Data]:
        yield from ({**data, "rounds": fewer} for fewer in shorter(data["rounds"]))
        for at, given in enumerate(data["rounds"]):
            for less in _smaller_rounds(given):
                yield {**data, "rounds": [*data["rounds"][:at], less, *data["rounds"][at + 1 :]]}


def _smaller_rounds(given: Data) -> Iterator[Data]:
    messages = given["messages"]
    if len(given) > 1:
        yield {"messages": messages}
    yield from ({**given, "messages": fewer} for fewer in shorter(messages))
    for at, message in enumerate(messages):
        plainer = [{**message, "script": fewer} for fewer in shorter(message["script"])]
        plainer += [{**message, "text": "a"}] * (message["text"] != "a")
        yield from (
            {**given, "messages": [*messages[:at], x, *messages[at + 1 :]]} for x in plainer
        )
