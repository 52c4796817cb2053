"""A real server and Chromium, for the journeys and the load benchmark."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
import urllib.request

from playwright.sync_api import expect, sync_playwright

from tests.helpers.paths import recipe
from tests.helpers.processes import environment_with_helpers, free_port

expect.set_options(timeout=180_000)
IDLE = '[data-testid="stApp"][data-test-script-state="notRunning"]'


@contextlib.contextmanager
def serving(*arguments, command=(sys.executable, "-m", "camboard", "--headless", "--port"), port=0, **options):
    """Gives the address and the process, which is killed afterwards. A `port` of 0 is any free one."""
    port = free_port(port)
    process = subprocess.Popen(list(map(str, [*command, port, *arguments])), **{"stdout": subprocess.DEVNULL} | options)
    address, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 120
    try:
        while True:
            assert process.poll() is None
            assert time.monotonic() < deadline
            with contextlib.suppress(OSError):
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}/_stcore/health").close()
                break
            time.sleep(0.1)
        yield address, process
    finally:
        process.kill()
        process.wait()


def serving_recipe(name, **options):
    """Serves one of the functions in recipes.py."""
    return serving("-m", recipe(name), env=environment_with_helpers(), **options)


@contextlib.contextmanager
def chromium():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "Install Chromium, or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


def new_page(browser, address, **options):
    page = browser.new_context(**{"viewport": {"width": 1366, "height": 768}, **options}).new_page()
    page.set_default_timeout(180_000)
    page.goto(address)
    return page


def settle(page):
    """Until the script has stayed idle for a moment, since one click may cause two runs."""
    quiet = 0
    while quiet < 5:
        page.wait_for_timeout(100)
        quiet = quiet + 1 if page.locator(IDLE).count() else 0
        page.locator(IDLE).wait_for()


def go_to(page, title):
    page.get_by_test_id("stTopNavLink").filter(has_text=title).first.click()
    expect(page).to_have_title(f"{title} · camboard")
    settle(page)


def choose(page, label, text):
    box = page.get_by_test_id("stSidebar").get_by_role("combobox", name=label)
    box.click()
    box.fill(text)
    page.get_by_role("option").filter(has_text=text).first.click()
    page.keyboard.press("Escape")
    settle(page)


def tiles(page):
    """The heatmaps, without the photos beside them."""
    return page.get_by_test_id("stMain").get_by_test_id("stImage").locator('img[alt*="peak"]')


def sources(page):
    """Streamlit names each picture by its content."""
    return [source.rsplit("/", 1)[1] for source in tiles(page).evaluate_all("images => images.map(image => image.src)")]


def click(page, name):
    page.get_by_role("button", name=name).locator("visible=true").first.click()
    settle(page)


def add_to_report(page, notes):
    click(page, "Add to report")
    page.get_by_role("textbox", name="Notes").fill(notes)
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.get_by_test_id("stPopoverBody")).to_have_count(0)
    settle(page)


def download(page, name, path):
    with page.expect_download() as started:
        page.get_by_role("button", name=name).locator("visible=true").first.click()
    started.value.save_as(path)
    return path
