"""Real Chromium, which fails any test in which a page logs an error or asks for anything from outside."""

import csv
import io
import re
import shutil
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.hostile import MARKUP
from tests.support.traces import made_up_cascade, made_up_traces, write_lines
from tests.support.wire import eventually
from thinkrate.services import python

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


class Screen:
    """A page, read as a person reads it: by headings and labels."""

    def __init__(self, page):
        self.page, self.origin, self.errors, self.outside = page, None, [], []
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda said: said.type == "error" and self.errors.append(said.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", self._requested)

    def _requested(self, request):
        if not request.url.startswith((self.origin, "data:", "blob:")):
            self.outside.append(request.url)

    def open(self, served, view):
        self.origin = f"{served.url}/"
        return self.visit(f"{served.url}/dashboard#{view}")

    def open_file(self, path):
        self.origin = path.as_uri()
        return self.visit(self.origin)

    def visit(self, url):
        self.page.goto(url)
        return self.shows(re.match(r"\w*", url.partition("#")[2])[0])

    def shows(self, view):
        self.page.wait_for_selector(
            f"main[data-view^='{view}']" if view else "main[data-view]", state="attached"
        )
        return self.settle()

    def settle(self):
        expect(self.page.locator("[aria-busy=true]")).to_have_count(0)
        return self

    def refreshes_until(self, condition):
        """Run the page's clock ten times as fast. Any faster, and it would give up on its own requests."""

        def holds():
            self.page.clock.fast_forward(1000)
            time.sleep(0.1)
            return condition()

        eventually(holds, 60)

    def excuse(self, text):
        """Chromium logs a response that is an error, even where the page deals with it."""
        assert any(text in error for error in self.errors)
        self.errors[:] = [error for error in self.errors if text not in error]

    def tile(self, label):
        return self.page.get_by_role("group", name=label, exact=True)

    def figure(self, label):
        return self.tile(label).locator("strong")

    def rows(self, title):
        return self.page.get_by_role("region", name=title, exact=True).locator("tbody")

    def column(self, title, label):
        """The cells under a table's heading, as they are shown."""
        region = self.page.get_by_role("region", name=title, exact=True)
        expect(region.locator("th").first).to_be_visible()
        place = region.locator("th").all_inner_texts().index(label) + 1
        return region.locator(f"tbody tr:not(.detail) td:nth-child({place})")

    def fact(self, name, within=None):
        return (within or self.page).locator(f'dt:text-is("{name}") + dd')

    def chosen(self, label):
        return self.page.locator(f'label:has(> span:text-is("{label}")) option:checked')

    def choose(self, label, option):
        self.page.locator(f'label:has(> span:text-is("{label}")) select').select_option(label=option)

    def traces(self, title):
        plot = self.settle().page.get_by_role("img", name=title, exact=True)
        return {trace.get("name"): trace for trace in plot.evaluate("plot => plot.data")}

    def saved(self, button):
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name=button).click()
        return Path(download.value.path()).read_bytes()

    def csv(self, title):
        text = self.saved(f"Export {title} as CSV").decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text, newline="")))

    def overflows(self):
        return self.page.evaluate("document.documentElement.scrollWidth > innerWidth")


@pytest.fixture(scope="package")
def browser():
    """One for this folder only: while Playwright is open, its thread can run no other event loop."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Install Chromium, or run scripts/test."
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as chromium:
        yield chromium


@pytest.fixture
def screen(browser):
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        seen = Screen(context.new_page())
        yield seen
        assert (seen.errors, seen.outside) == ([], [])


@pytest.fixture(scope="package")
def evaluation(tmp_path_factory):
    """The shipped policy, replayed on two models. Their names hold markup, as any name may."""
    rows = [row | {"model": MARKUP if n % 4 > 1 else "plain"} for n, row in enumerate(made_up_traces())]
    traces = write_lines(tmp_path_factory.mktemp("traces") / "sums.jsonl", rows)
    return python.evaluate(traces, repeats=4, workers=1)


@pytest.fixture(scope="package")
def cascade_evaluation(tmp_path_factory):
    traces = write_lines(tmp_path_factory.mktemp("traces") / "tickets.jsonl", made_up_cascade(120))
    return python.evaluate(traces, repeats=2, workers=1)


@pytest.fixture
def served(wire, serve):
    return serve(wire.url, keep_text=True, mlflow="off", prompt_price=100, completion_price=1000)
