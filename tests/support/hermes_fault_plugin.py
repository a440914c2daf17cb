"""Causes faults inside a running gateway. `guest_checks.Scene` copies it there as a plugin.

`fault.txt` in HERMES_HOME holds an id and an order, and `fault.ack` gets the same once it is done:

    fail doors.dispatcher:Dispatcher.admit      that function raises, and the one named before works
    again reconnect telegram                  the adapter has a fatal error, and Hermes makes a new
    one
"""

import asyncio
import sys
import threading
import time
from functools import reduce
from importlib import import_module

from hermes_constants import get_hermes_home


def fail(*_, **__):
    raise RuntimeError("planted")


def plant(name):
    module, _, path = name.partition(":")
    module = import_module(f"hermes_gensyn_delphi.hermes.{module}")
    function = reduce(getattr, path.split("."), module)
    # Hermes holds bound methods, so the code is swapped and not the name.
    undo, function.__code__ = (function, function.__code__), fail.__code__
    return undo


def reconnect(name):
    gateway = sys.modules["gateway.run"]._gateway_runner_ref()
    platform, old = next(x for x in gateway.adapters.items() if x[0].value == name)
    old._set_fatal_error("planted", "planted", retryable=True)
    asyncio.run_coroutine_threadsafe(old._notify_fatal_error(), gateway._gateway_loop)
    while gateway.adapters.get(platform, old) is old:
        gateway._failed_platforms.get(platform, {})["next_retry"] = 0
        time.sleep(0.02)


def follow(home):
    file, undo = home / "fault.txt", None
    done = file.read_text() if file.exists() else ""
    while True:
        time.sleep(0.05)
        if not file.exists() or (order := file.read_text()) == done:
            continue
        _, verb, name = order.split(" ")
        if verb == "reconnect":
            reconnect(name)
        else:
            if undo:
                undo[0].__code__ = undo[1]
            undo = name and plant(name)
        (home / "fault.ack").write_text(done := order)


def register(ctx):
    if "gateway" in sys.argv:
        threading.Thread(target=follow, args=(get_hermes_home(),), daemon=True).start()
