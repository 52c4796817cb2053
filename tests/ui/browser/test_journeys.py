"""The three jobs that people use camboard for, in Chromium against a real server."""

import os
import re
import sys
import zipfile

import psutil
import pytest
from playwright.sync_api import expect

from tests.helpers.browsing import add_to_report, choose, click, go_to, new_page, serving, settle, sources, tiles
from tests.helpers.paths import ROOT

pytestmark = pytest.mark.browser
MY_MODEL = """
import timm
from torch import nn

def load():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    model.fc = nn.Sequential(nn.Dropout(0.5), model.fc)
    {}
    return model
"""


def test_compare_four_models_and_pick_one(browser):
    plain = [sys.executable, "-m", "streamlit", "run", "dashboard.py", "--server.headless", "true", "--server.port"]
    with serving(command=plain, cwd=ROOT) as (address, process):
        listening = {c.laddr.ip for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        page, requests = new_page(browser, "about:blank"), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"{address}/channels")
        expect(page.get_by_text("channels carry 90% of this map")).to_be_visible()
        go_to(page, "Compare")
        expect(tiles(page)).to_have_count(12)
        choose(page, "Models", "timm:vit_tiny")
        choose(page, "Classes", "Egyptian cat")
        expect(tiles(page)).to_have_count(16)
        expect(page.locator(".cb-caption", has_text="Egyptian cat")).to_have_count(16)
        drawn = sources(page)

        page.locator(".st-key-open-0-4 button").first.click()
        page.get_by_role("dialog").get_by_test_id("stPlotlyChart").hover()
        expect(page.get_by_text("row 3, column 3")).to_be_visible()
        page.keyboard.press("Escape")

        again = new_page(browser, page.url)
        expect(tiles(again)).to_have_count(16)
        assert sources(again) == drawn

        page.get_by_test_id("stTopNavLink").filter(has_text="Evidence").first.click()
        click(page, "Stop")
        click(page, "Resume")
        expect(page.get_by_text(re.compile(r"For \S+, use")).first).to_be_visible()
        expect(page.locator(".cb-thumbnail")).to_have_count(16)

        go_to(page, "Compare")
        click(page, "Display")
        page.get_by_text("Show negative evidence").click()
        page.keyboard.press("Escape")
        click(page, "Examples")
        click(page, "Cat or coffee")
        page.get_by_role("tab", name="Agreement").click()
        settle(page)
        expect(tiles(page)).to_have_count(6)
        assert "class=label" in page.url
        assert "signed" not in page.url

        go_to(page, "Dataset")
        page.locator(".st-key-open-image-0-0").get_by_role("button").locator("visible=true").click()
        expect(page).to_have_title("Compare · camboard")
        expect(page.get_by_text(re.compile(r"Rank correlation on \d+.png"))).to_be_visible()
        assert [url for url in requests if not url.startswith((address, "data:", "blob:"))] == []


def test_take_an_unstable_model_to_a_proven_fix(browser, tmp_path):
    (tmp_path / "mine.py").write_text(MY_MODEL.format(""))
    with serving("-m", "mine.py:load", cwd=tmp_path) as (address, process):
        page = new_page(browser, f"{address}/stability")
        diagnose = page.get_by_role("button", name="Diagnose")
        diagnose.click()
        page.get_by_text("Repeating the forward pass").wait_for()
        click(page, "Stop")
        assert psutil.Process(process.pid).children(recursive=True) == []
        diagnose.click()
        expect(page.locator(".cb-lead")).to_contain_text("Dropout (fc.0) is still switched on")
        expect(page.locator(".cb-cause")).to_contain_text("Running the model")
        expect(page.get_by_text("With the cause kept the same, it gives the same map")).to_be_visible()
        (tmp_path / "mine.py").write_text(
            MY_MODEL.format(page.get_by_test_id("stMain").get_by_test_id("stCode").inner_text().strip())
        )
        diagnose.click()
        expect(page.locator(".cb-lead")).to_contain_text("The map is stable")


def test_send_a_report_that_a_colleague_reruns(browser, cli, photo, tmp_path):
    photo.rotate(10).save(tmp_path / "我的.jpg")
    with serving() as (address, _):
        page = new_page(browser, f"{address}/?model=timm:resnet18.a1_in1k")
        expect(tiles(page)).to_have_count(4)
        page.get_by_test_id("stSidebar").locator("input[type=file]").first.set_input_files(tmp_path / "我的.jpg")
        expect(page.get_by_text("The image 我的.jpg looks like")).to_be_visible()
        settle(page)
        drawn = sources(page)
        add_to_report(page, "Look at the <b>cup</b>: 咖啡")
        go_to(page, "Channels")
        add_to_report(page, "")
        go_to(page, "Report")
        page.reload()
        click(page, "edit")
        page.get_by_role("textbox", name="Title", exact=True).fill("First")
        page.keyboard.press("Enter")
        settle(page)
        page.keyboard.press("Escape")
        click(page, "arrow_downward")
        page.get_by_role("textbox", name="Report title").fill("Cup or cat?")
        page.keyboard.press("Enter")
        expect(page.frame_locator("iframe").locator("h1")).to_have_text("Cup or cat?")
        expect(page.frame_locator("iframe").locator("h2")).to_have_text(
            ["1. Channel weights", "2. First", "Provenance"]
        )
        stranger = new_page(browser, page.url)
        expect(stranger.get_by_text("1 uploaded image that this workspace does not have")).to_be_visible()
        expect(stranger.frame_locator("iframe").locator("h1")).to_have_text("Heatmap report")
        assert "我的" not in stranger.content()
        stranger.close()
        click(page, "More files")
        with page.expect_download() as download:
            page.get_by_role("button", name="Study, to reopen").click()
        download.value.save_as(tmp_path / "study.zip")
    (tmp_path / "我的.jpg").unlink()
    zipfile.ZipFile(tmp_path / "study.zip").extractall(tmp_path / "sent")

    reader, requests = new_page(browser, "about:blank", offline=True), []
    reader.on("request", lambda request: requests.append(request.url))
    reader.goto((tmp_path / "sent/report.html").as_uri())
    expect(reader.locator(".findings")).to_be_in_viewport(ratio=1)
    expect(reader.get_by_text("Look at the <b>cup</b>: 咖啡")).to_be_visible()
    assert reader.locator("img").evaluate_all("images => images.length && images.every(image => image.naturalWidth)")
    assert [url for url in requests if not url.startswith("data:")] == [reader.url]

    status, printed = cli("replay", tmp_path / "sent/study.json", "--out", tmp_path / "again")
    assert (status, printed.count("identical")) == (0, 4)
    with serving(env=os.environ | {"CAMBOARD_CACHE": str(tmp_path / "colleague")}) as (address, _):
        page = new_page(browser, f"{address}/report")
        settle(page)
        click(page, "Open a study")
        page.get_by_test_id("stPopoverBody").locator("input[type=file]").set_input_files(tmp_path / "study.zip")
        expect(page.get_by_text("4 of 4 checks came out the same")).to_be_visible()
        page.keyboard.press("Escape")
        go_to(page, "Compare")
        assert sources(page) == drawn
