"""The web terminal in real Chromium. Playwright's clock stands in for the long waits."""

import json
import re
import shutil
from contextlib import contextmanager

import required_parts
from chat_server import PATIENCE
from hermes_gensyn_delphi.chat import lines
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=PATIENCE * 1000)

SIZES = {
    "desktop": {"viewport": {"width": 1280, "height": 720}},
    "phone": {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True},
}
SENT = re.compile(r"^✅ sent id=\w+ epoch=\d+$")


def _launch_options(*flags):
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    # The one name that resolves leads to our own listener, as a host that is not loopback.
    names = "--host-resolver-rules=MAP chat.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    cheap = ["--disable-gpu", "--disable-software-rasterizer"]
    return {
        "executable_path": found or required_parts.missing("Chromium"),
        "args": [names, "--no-proxy-server", *cheap, *flags],
    }


@contextmanager
def chromium(*flags):
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(**_launch_options(*flags))
        yield Visitors(launched)
        launched.close()


class Visitors:
    """A new profile costs more than most tests do, so each size keeps one, with its first tab.

    A server on another port has storage of its own, so its visitor is a new one all the same.
    """

    def __init__(self, browser):
        self._browser, self._windows = browser, {}

    @contextmanager
    def visit(self, url, size="desktop"):
        window = self._windows.get(size)
        if window is None or url in window.origins or window.page.is_closed():
            if window:
                window.context.close()
            window = self._windows[size] = _Window(self._browser.new_context(**SIZES[size]))
        with window.visit(url, size) as terminal:
            yield terminal

    @contextmanager
    def visit_with_storage_blocked(self, url, folder):
        """The setting "Don't allow sites to save data", which needs a browser of its own."""
        (folder / "Default").mkdir(parents=True)
        settings = {"profile": {"default_content_setting_values": {"cookies": 2}}}
        (folder / "Default" / "Preferences").write_text(json.dumps(settings))
        launch = self._browser.browser_type.launch_persistent_context
        with (
            launch(folder, **_launch_options()) as context,
            _Window(context).visit(url, "desktop") as terminal,
        ):
            yield terminal


class _Window:
    def __init__(self, context):
        self.context, self.origins, self._errors = context, set(), []
        context.on("weberror", lambda thrown: self._errors.append(thrown.error))
        context.clock.install(time=0)
        context.clock.pause_at(1000)
        self.page = context.pages[0] if context.pages else context.new_page()
        self.page.on("framenavigated", lambda frame: self.origins.add(frame.url.rstrip("/")))

    @contextmanager
    def visit(self, url, size):
        """An error in the script of any tab fails the test."""
        self._errors.clear()
        try:
            yield Terminal(self.page, url, touch=size == "phone")
        finally:
            for tab in self.context.pages:
                tab.unroute_all() if tab is self.page else tab.close()
        assert self._errors == []


class Terminal:
    def __init__(self, page, url, touch):
        self.page, self.context, self.url, self.touch = page, page.context, url, touch
        self.lines = self.page.locator("#log > div")
        self.field = self.page.get_by_label("Command")
        self.unsent = self.page.get_by_label("Unsent messages").get_by_role("listitem")
        self.open(url)

    def another_tab(self):
        return Terminal(self.context.new_page(), self.url, self.touch)

    def open(self, url):
        with self.page.expect_response(f"{url}/api/chat/poll?*"):
            self.page.goto(url)

    def press(self, name, within=None):
        self.page.bring_to_front()  # a tab behind another draws seldom, and a press waits for that
        button = (within or self.page).get_by_role("button", name=name, exact=True)
        (button.tap if self.touch else button.click)()

    def enter(self):
        if self.touch:
            self.press("Run")
        else:
            self.field.press("Enter")

    def type(self, command):
        self.field.fill(command)
        self.enter()

    def having(self, text):
        return self.lines.filter(has_text=text)

    def ends_with(self, *expected):
        expect(self.lines.last).to_have_text(expected[-1])
        for line, text in zip(self.lines.all()[-len(expected) :], expected, strict=True):
            expect(line).to_have_text(text)

    def say(self, text):
        self.type(f"hermes {text}")
        self.ends_with(lines.SENDING, SENT)

    def lose_answers(self):
        def arrive_unanswered(route):
            route.fetch()
            route.abort()

        self.page.route("**/send", arrive_unanswered)

    def saved(self):
        return json.loads(self.page.evaluate("localStorage['hermes-chat']"))
