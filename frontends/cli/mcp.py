"""`hermes-gensyn mcp`"""

import argparse
import logging
import os
import signal
from importlib.util import find_spec

from ...gate.settings import Settings
from ...policy.denials import Failure
from ...policy.text import reveal
from ...tools.client import Delphi
from . import streams
from .call import add_caller


def configure(parser: argparse.ArgumentParser) -> None:
    add_caller(parser)


def _first_line(record: logging.LogRecord) -> bool:
    """For one bad request the SDK logs a hundred lines, which quote it."""
    record.msg, record.args = reveal(record.getMessage().partition("\n")[0][:200]), ()
    return True


def run(args: argparse.Namespace, settings: Settings) -> int:
    if find_spec("mcp") is None:
        raise Failure("config", "This needs the mcp extra. In a clone: pip install '.[mcp]'")
    from ..mcp import StandardStreams, serve

    logging.getLogger().addFilter(_first_line)
    with Delphi(settings) as delphi:

        def leave(status: int) -> None:
            delphi.close()
            os._exit(status)  # an ordinary exit would wait for the thread that reads the input

        def failed(error: OSError) -> None:
            streams.report(error)
            leave(1)

        signal.signal(signal.SIGINT, lambda *_: leave(130))
        serve(
            delphi,
            args.caller,
            StandardStreams(failed),
            chat=bool(settings.get("OPERATOR_CHAT_URL")),
        )
    return 0
