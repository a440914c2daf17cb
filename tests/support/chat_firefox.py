"""The web terminal in the system's own Firefox, with real keys and clicks.

Playwright drives only its own build of Firefox, and Debian has no geckodriver for Selenium. So
this speaks WebDriver BiDi, which is built into the browser.
"""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

import required_parts
from chat_server import reserved_port
from waiting import PATIENCE, wait_until
from websockets.sync.client import connect

# WebDriver's names for keys.
BACKSPACE, ENTER, SHIFT, PAGE_UP, PAGE_DOWN = "\ue003", "\ue006", "\ue008", "\ue00e", "\ue00f"

# Lets a test run the page's 30 s timer at once.
_KEEP_TIMER = "() => { window.setInterval = (job) => { window.runTimer = job } }"


def _preferences(dead_end):
    """Firefox looks up no name, and all but loopback goes to a port of ours that refuses it."""
    return {
        "network.dns.disabled": True,
        "network.trr.mode": 5,
        "network.proxy.type": 1,
        "network.proxy.socks": "127.0.0.1",
        "network.proxy.socks_port": dead_end,
        "network.proxy.socks5_remote_dns": True,
        "network.proxy.failover_direct": False,
        "network.proxy.allow_bypass": False,
        "network.connectivity-service.enabled": False,
        "network.captive-portal-service.enabled": False,
        "dom.ipc.processPrelaunch.enabled": False,
        # The page's policy allows no image, and Firefox would log its own look for an icon.
        "browser.chrome.site_icons": False,
    }


@contextmanager
def firefox(profile):
    found = shutil.which("firefox-esr") or shutil.which("firefox")
    program, log = found or required_parts.missing("Firefox"), profile / "output.log"
    with reserved_port() as dead_end, log.open("w") as output:
        settings = _preferences(dead_end).items()
        lines = [f'user_pref("{name}", {json.dumps(value)});\n' for name, value in settings]
        (profile / "user.js").write_text("".join(lines))
        process = subprocess.Popen(
            [program, "--headless", "--profile", profile, "--remote-debugging-port=0"],
            env={"PATH": os.environ["PATH"], "HOME": str(profile)},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

        def announced_port():
            assert process.poll() is None, log.read_text()
            return re.search(r"BiDi listening on ws://\S+:(\d+)\n", log.read_text())

        try:
            address = f"ws://127.0.0.1:{wait_until(announced_port, 'Firefox')[1]}/session"
            with connect(address, proxy=None, open_timeout=PATIENCE, ping_interval=None) as socket:
                yield Firefox(socket)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


class Firefox:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()
        self.tabs, self.errors = [], []
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.call("script.addPreloadScript", functionDeclaration=_KEEP_TIMER)

    def call(self, method, **params):
        number = next(self._ids)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv(PATIENCE))).get("id") != number:
            if answer.get("params", {}).get("type") == "javascript":
                self.errors.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    @contextmanager
    def visit(self, url, viewport):
        """An error in the script of any tab fails the test."""
        self.errors.clear()
        try:
            yield Tab(self, url, viewport)
        finally:
            while self.tabs:
                self.tabs[-1].close()
        assert self.errors == [], self.errors


class Tab:
    def __init__(self, browser, url, viewport):
        self._browser, self._url, self._viewport = browser, url, viewport
        self._id = browser.call("browsingContext.create", type="tab")["context"]
        browser.tabs.append(self)
        self._call("browsingContext.setViewport", viewport=viewport)
        self._call("browsingContext.navigate", url=url, wait="complete")
        self._wait_for_focus()

    def _call(self, method, **params):
        return self._browser.call(method, context=self._id, **params)

    def _wait_for_focus(self):
        wait_until(lambda: self.evaluate("document.activeElement.id") == "command", "autofocus")

    def another_tab(self):
        return Tab(self._browser, self._url, self._viewport)

    def close(self):
        self._browser.tabs.remove(self)
        self._call("browsingContext.close")

    def reload(self):
        self._call("browsingContext.reload", wait="complete")
        self._wait_for_focus()

    def evaluate(self, expression):
        answer = self._browser.call(
            "script.evaluate",
            expression=f"(async () => JSON.stringify((await ({expression})) ?? null))()",
            target={"context": self._id},
            awaitPromise=True,
        )
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({selector!r})].map(e => e.textContent)"
        )

    def field(self):
        return self.evaluate("document.querySelector('textarea').value")

    def unsent(self):
        return self.texts("#outbox .words")

    def _perform(self, kind, actions):
        self._call("browsingContext.activate")
        self._call("input.performActions", actions=[{"type": kind, "id": kind, "actions": actions}])

    def keys(self, text):
        """Goes to whatever has the focus. A line break is Shift+Enter."""
        actions = []
        for character in text:
            chord = [SHIFT, ENTER] if character == "\n" else [character]
            actions += [{"type": "keyDown", "value": key} for key in chord]
            actions += [{"type": "keyUp", "value": key} for key in reversed(chord)]
        self._perform("key", actions)

    def type(self, line):
        self.keys(line + ENTER)

    def click(self, label, times=1):
        """The last button with that label. Each further click is on the same spot."""
        buttons = "[...document.querySelectorAll('button')]"
        box = self.evaluate(
            f"(button => (button.scrollIntoView({{block: 'nearest'}}), button))"
            f"({buttons}.findLast(b => b.textContent === {label!r})).getBoundingClientRect()"
        )
        spot = {"x": int(box["x"] + box["width"] / 2), "y": int(box["y"] + box["height"] / 2)}
        click = [{"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        self._perform("pointer", [{"type": "pointerMove", **spot}, *click * times])

    def ends_with(self, pattern):
        def printed():
            return re.search(pattern, "".join(self.texts("#log > div:last-child")))

        wait_until(printed, f"a last line with {pattern}")
