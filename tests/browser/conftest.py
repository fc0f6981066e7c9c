import csv
import io
import os
import re
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.served_app import served_app

SCREENSHOTS = Path(__file__).parents[2] / "build" / "screenshots"
# The first simulation on a machine compiles.
PATIENCE_MS = 180_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
def app_home(tmp_path_factory):
    return tmp_path_factory.mktemp("app-home")


@pytest.fixture(scope="session")
def server(app_home):
    environment = os.environ | {"SPECBRANCH_HOME": str(app_home)}
    with served_app(Path(sys.executable).with_name("specbranch"), app_home, environment) as served:
        yield served


@pytest.fixture(scope="session")
def browser():
    # The shell draws pages the same, and does not build a browser's window for each visitor.
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    program = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    assert program, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


UNREADABLE = Path(__file__).with_name("unreadable.js").read_text()


class App:
    def __init__(self, page, address):
        self.page, self.address, self.main = page, address, page.get_by_test_id("stMain")
        self.answer = self.main.locator("h4").first

    def open(self, path):
        self.page.goto(path if path.startswith("http") else f"{self.address}/{path}")
        self.settle()

    def finish_run(self):
        """Until a run ends, what the last one drew stays on the page beside what replaces it."""
        expect(self.page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")

    def finish_loading(self):
        """The browser fetches the code of a chart or a control only when a page has one."""
        expect(self.page.get_by_test_id("stSkeleton")).to_have_count(0)

    def settle(self):
        expect(self.answer).to_be_visible()
        self.finish_run()
        expect(self.page.get_by_test_id("stException")).to_have_count(0, timeout=1)
        self.finish_loading()
        expect(self.main.locator("[data-testid=stPlotlyChart]:visible:not(:has(svg text))")).to_have_count(0)

    def shows(self, text):
        expect(self.main).to_contain_text(text)
        self.settle()

    def visit(self, title):
        self.page.get_by_test_id("stTopNavLink").filter(has_text=title).last.click()

    def press(self, name):
        button = self.page.get_by_role("button", name=name, exact=True)
        expect(button).to_have_count(1)  # during a run, the last run's button may still be there
        button.click()

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def fill(self, label, text):
        self.field(label).fill(text)
        self.field(label).blur()

    def choose(self, label, option):
        self.field(label).click()
        self.field(label).fill(option)
        self.page.get_by_role("option", name=option, exact=True).click()

    def upload(self, path, kept_as=None):
        uploader = self.page.get_by_test_id("stFileUploader").filter(visible=True)
        uploader.locator("input[type=file]").set_input_files(path)
        # The uploader has a button of the same name, which shows before the app has heard of the file.
        kept = self.page.get_by_test_id("stButton").get_by_role(
            "button", name=f"Remove {kept_as or path.name}"
        )
        expect(kept).to_be_visible()
        assert uploader.count() == 1
        self.finish_run()

    def download(self, name, index=0):
        with self.page.expect_download() as started:
            self.page.get_by_role("button", name=name).nth(index).click()
        return Path(started.value.path()).read_bytes()

    def rows(self, index=0):
        return list(csv.DictReader(io.StringIO(self.download("Download CSV", index).decode("utf-8-sig"))))

    def table(self, heading):
        """The rows of the first that has this heading, as the page has them."""
        cells = (
            "all => all.map(one => [...one.rows].map(row => [...row.cells].map(cell => cell.textContent)))"
        )
        names, *rows = next(
            one for one in self.main.locator("table").evaluate_all(cells) if heading in one[0]
        )
        return [dict(zip(names, row, strict=True)) for row in rows]

    def command(self):
        return self.main.locator("code", has_text=re.compile("^specbranch (?!serve)")).first.inner_text()

    def charts(self):
        """Each one's traces."""
        expect(self.main.locator(".js-plotly-plot svg text").first).to_be_visible()
        return self.page.evaluate("[...document.querySelectorAll('.js-plotly-plot')].map(plot => plot.data)")

    def inspect(self, name):
        """Take a picture of the whole page, with its sections open, and check that all of it can be read."""
        for section in self.main.locator("details:not([open]) > summary").element_handles():
            section.click()
        drawn = self.main.get_by_test_id("stPlotlyChart").count()
        expect(self.main.locator(".js-plotly-plot")).to_have_count(drawn)
        self.page.wait_for_function("document.getAnimations().every(one => one.playState !== 'running')")
        size, height = self.page.viewport_size, self.main.evaluate("one => one.scrollHeight")
        self.page.set_viewport_size(size | {"height": height})
        SCREENSHOTS.mkdir(parents=True, exist_ok=True)
        self.page.screenshot(path=SCREENSHOTS / f"{name}.png")
        assert self.page.evaluate(UNREADABLE) == []
        prose = " ".join(self.page.locator(":is(p, h4, td, th):not(:has(code))").all_inner_texts())
        assert not re.findall(r"\de[+-]\d|-0\.0+[%×]|-0%|(?<!line's) --[a-z]+|uploads/|\b(?:ar|sps)\b", prose)
        self.page.set_viewport_size(size)


@contextmanager
def visitor(browser, server, scheme="light", width=1280, **options):
    """A new one, who fails the test if the page asks any other host for anything."""
    with browser.new_context(
        viewport={"width": width, "height": 1000}, color_scheme=scheme, **options
    ) as context:
        elsewhere = []

        def refuse(route):
            elsewhere.append(route.request.url)
            route.abort()

        context.route(lambda url: urlsplit(url).hostname not in ("localhost", None), refuse)
        context.set_default_timeout(PATIENCE_MS)
        yield App(context.new_page(), server[0])
        assert elsewhere == []


@pytest.fixture
def app(browser, server, request):
    with visitor(browser, server, getattr(request, "param", "light")) as one:
        yield one


@pytest.fixture
def phone(browser, server):
    with visitor(browser, server, width=390, has_touch=True) as one:
        yield one


@pytest.fixture
def other(browser, server):
    with visitor(browser, server) as one:
        yield one
