"""`hermes-gensyn chat`, and the programs `hermes-poll`, `hermes-history` and `hermes-reset`.

This file has the arguments. The work is in `chat_sender` and `chat_operator`.
"""

import argparse
import io
import sys
from collections.abc import Callable
from ipaddress import ip_network
from pathlib import Path

from ...chat import lines
from ...chat.contract import POLL_SECONDS, ChatError
from ...chat.database import FILE_NAME
from ...chat.threads import MAX_THREADS
from ...gate.settings import Settings
from . import chat_operator as operator
from . import chat_sender as sender
from . import main, streams, whole

PORT = 8787

Action = Callable[[argparse.Namespace, Settings], None]


def poll_main() -> int:
    return main(["chat", "poll", *sys.argv[1:]])


def history_main() -> int:
    return main(["chat", "history", *sys.argv[1:]])


def reset_main() -> int:
    return main(["chat", "reset", *sys.argv[1:]])


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="ACTION", required=True)

    def add(
        name: str, action: Action, summary: str, *, db: bool = False
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(action=action)
        if db:
            where = f"the database (default: {FILE_NAME} in the plugin's data folder)"
            command.add_argument("--db", type=Path, metavar="FILE", help=where)
        return command

    serve = add("serve", operator.serve, "run the chat server and its web terminal", db=True)
    serve.add_argument("--host", default="127.0.0.1", metavar="H", help="default: %(default)s")
    serve.add_argument(
        "--port", type=whole(0, 65535), default=PORT, metavar="N", help="default: %(default)s"
    )
    serve.add_argument(
        "--trusted-proxy",
        type=ip_network,
        action="append",
        default=[],
        metavar="CIDR",
        help="believe X-Forwarded-For from here; may be repeated",
    )
    serve.add_argument(
        "--max-threads",
        type=whole(0),
        default=MAX_THREADS,
        metavar="N",
        help="refuse new threads past this many (default: %(default)s)",
    )
    serve.add_argument(
        "--threads-per-address",
        type=whole(1),
        metavar="N",
        help="how many of those one address may start (default: a tenth, from 5 to 100)",
    )

    send = add("send", sender.send, "send a message to Hermes")
    send.add_argument("text", nargs="+", metavar="TEXT", help="the message, or - to read it")
    send.add_argument("--client-id", metavar="ID", help="a send that repeats it is stored once")
    resend = add("resend", sender.resend, "send the messages that could not be sent")
    for command in (send, resend):
        command.add_argument(
            "--wait", type=whole(0), metavar="SECONDS", help="wait at most this long if it is busy"
        )
    add("cancel", sender.cancel, "drop the messages that are held or could not be sent")
    add("poll", sender.poll, "print the replies that have come")
    watch = add("watch", sender.watch, "print replies as they come, until interrupted")
    watch.add_argument(
        "--every", type=whole(1), default=POLL_SECONDS, metavar="SECONDS", help="default: 30"
    )
    reset = add("reset", sender.reset, "start a fresh thread")
    reset.add_argument("--yes", action="store_true", help="do not ask about a pending reply")
    history = add("history", sender.history, "print the whole thread, both sides")
    for command in (reset, history):
        command.add_argument("--as", dest="caller", help="for this caller of the chat_hermes tool")

    inbox = add("inbox", operator.inbox, "list the messages that wait for an answer", db=True)
    inbox.add_argument("--json", action="store_true", help="print one JSON array")
    inbox.add_argument(
        "--exact", action="store_true", help="show text as typed, with hidden characters as escapes"
    )
    reply = add("reply", operator.reply, "answer a thread", db=True)
    reply.add_argument("thread", metavar="THREAD", help="its id, as the inbox shows it")
    reply.add_argument("text", nargs="+", metavar="TEXT", help="the answer, or - to read it")
    reply.add_argument("--to", metavar="ID", help="leave messages after this one in the inbox")
    prune = add("prune", operator.prune, "delete the threads that have gone silent", db=True)
    prune.add_argument("--days", type=whole(1), required=True, metavar="N", help="for this long")


def run(args: argparse.Namespace, settings: Settings) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # a line must reach a pipe at once
    try:
        args.action(args, settings)
    except ChatError as error:
        # For the client, the cross is one of the contract's lines.
        stream = sys.stderr if "db" in args else sys.stdout
        said = lines.failed(error, sending=args.action in (sender.send, sender.resend))
        print(streams.short(said), file=stream)
        return 1
    return 0
