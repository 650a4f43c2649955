"""The web console in headless Chromium, found by roles and labels as a person would find it."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

from .management import escape
from .waiting import PATIENCE_SECONDS

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH: run scripts/need chromium"
    # No name resolves, so the browser's own background requests go nowhere.
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=flags) as it,
    ):
        yield it


class Console:
    def __init__(self, page: Page, address: str) -> None:
        self.page = page
        self.url = f"http://{address}/"
        self.main = page.get_by_role("main")
        self.dialog = page.get_by_role("dialog")
        self.faults: list[str] = []
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", self._on_message)
        page.on("request", self._on_request)

    def _on_message(self, message) -> None:
        # The browser logs each refusal by the API in these words.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _on_request(self, request) -> None:
        if not request.url.startswith(self.url):
            self.faults.append(f"a request for {request.url}")

    def submit_login(self, user: str, password: str) -> None:
        self.page.goto(self.url)
        self.page.get_by_label("User name").fill(user)
        self.page.get_by_label("Password").fill(password)
        self.page.keyboard.press("Enter")

    def log_in(self, user: str = "guest", password: str = "") -> "Console":
        self.submit_login(user, password or ("guest" if user == "guest" else "secret"))
        expect(self.page.get_by_role("navigation", name="Pages")).to_be_visible()
        return self

    def visit(self, *names: object, query: str = "") -> None:
        target = "#/" + "/".join(escape(str(name)) for name in names) + (query and f"?{query}")
        self.page.evaluate(
            """target => location.hash === target || new Promise(done => {
                addEventListener("hashchange", () => done(), {once: true});
                location.hash = target;
            })""",
            target,
        )
        expect(self.main).to_have_attribute("aria-busy", "false")

    def press(self, label: str, within: Locator | None = None) -> None:
        (within or self.main).get_by_role("button", name=label, exact=True).click()

    def fill(self, fields: dict[str, object], within: Locator | None = None) -> None:
        for label, value in fields.items():
            field = (within or self.dialog).get_by_label(label, exact=True)
            enter(field, str(value))

    def unfold(self) -> None:
        self.dialog.locator("details").evaluate_all("all => all.forEach(it => it.open = true)")

    def choose(self, name: str, role: str = "radio") -> None:
        self.dialog.get_by_role(role, name=re.compile(f"^{name}")).click()

    def submit(self, verb: str) -> None:
        self.press(verb, self.dialog)
        expect(self.dialog).to_have_count(0)

    def card(self, title: str) -> Locator:
        return self.main.get_by_role("region", name=title, exact=True)

    def row(self, text: str, within: Locator | None = None) -> Locator:
        return (within or self.main).get_by_role("row").filter(has_text=text)

    def figure(self, name: str) -> Locator:
        return self.main.get_by_role("group", name=name, exact=True).locator("strong")

    @property
    def title(self) -> Locator:
        return self.main.get_by_role("heading", level=1)


def enter(field: Locator, value: str) -> None:
    if field.evaluate("it => it.matches('select')"):
        field.select_option(value)
    else:
        field.fill(value)
