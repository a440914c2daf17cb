"""The operator's `chat` commands, which work on the database."""

import argparse
import json
import logging
import sys
import time
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from ...chat import lines
from ...chat import prune as pruning
from ...chat.contract import ChatError, refuse_secrets
from ...chat.database import FILE_NAME, ChatDatabase, expanded
from ...chat.inbox import MAX_ATTEMPTS, Inbox
from ...gate.settings import Settings
from ...policy.text import reveal
from .chat_sender import message_text, policy_keys


def serve(args: argparse.Namespace, settings: Settings) -> None:
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise ChatError(
            "config", "The server needs the chat extra: pip install 'hermes-gensyn-delphi[chat]'"
        )
    from ...chat import server
    from ...chat.request import is_loopback

    log = logging.StreamHandler()
    log.addFilter(server.Seldom())
    logging.basicConfig(
        format="%(asctime)s %(levelname)s %(message)s", level=logging.ERROR, handlers=[log]
    )
    path = _path(args, settings)
    with (
        server.listen(args.host, args.port) as listener,
        ChatDatabase(path, create=True) as writing,
        ChatDatabase(path) as reading,
    ):
        host, port = listener.getsockname()[:2]
        if not is_loopback(host):
            warning = "Warning: this is plain http, open to the network. Put TLS in front of it."
            print(warning, file=sys.stderr)
        if any(proxy.prefixlen == 0 for proxy in args.trusted_proxy):
            print("Warning: with a /0 proxy, any sender can forge an address.", file=sys.stderr)
        host = f"[{host}]" if ":" in host else host
        print(f"Serving http://{host}:{port}/ from {reveal(str(path))}")
        limits = args.max_threads, args.threads_per_address
        server.build(writing, reading, args.trusted_proxy, *limits).run([listener])


def inbox(args: argparse.Namespace, settings: Settings) -> None:
    with ChatDatabase(_path(args, settings)) as database:
        waiting, count = Inbox(database).waiting(exact=args.exact), 0
        for count, message in enumerate(waiting, 1):
            if args.json:
                print("[" if count == 1 else ",", json.dumps(asdict(message)))
                continue
            when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(message.epoch / 1000))
            left = "  (Hermes will not answer this)" if message.attempts >= MAX_ATTEMPTS else ""
            altered = "  (altered: --exact shows it as typed)" if message.altered else ""
            notes = left if args.exact else left + altered
            print(f"thread {message.thread}  id {message.id}  {when}{notes}")
            print(f"   {(lines.exact if args.exact else lines.indented)(message.text)}")
    if args.json:
        print("]" if count else "[]")
    elif not count:
        print("No message is waiting.")


def reply(args: argparse.Namespace, settings: Settings) -> None:
    text = message_text(args.text)
    refuse_secrets(text, policy_keys(settings))
    thread = args.thread.strip().lower().removeprefix("opchat:")
    with ChatDatabase(_path(args, settings)) as database:
        print(lines.sent(Inbox(database).reply(thread, text, args.to)))


def prune(args: argparse.Namespace, settings: Settings) -> None:
    print(f"Threads deleted: {pruning.prune(_path(args, settings), args.days)}")


def _path(args: argparse.Namespace, settings: Settings) -> Path:
    return expanded(args.db or settings.data_dir() / FILE_NAME)
