"""Work that must outlast a kill, a new browser, a second tab and a double click, in Chromium against a real server."""

import contextlib
import csv
import io
import json
import re
import shutil
import zipfile

import numpy as np
import pypdf
import pytest
import timm
import torch
from playwright.sync_api import expect

import camboard
from tests.helpers.batches import fill
from tests.helpers.browsing import (
    add_to_report,
    choose,
    click,
    download,
    go_to,
    new_page,
    serving,
    serving_recipe,
    settle,
    sources,
    tiles,
)
from tests.helpers.nets import RESNET, assert_close

pytestmark = pytest.mark.browser


def upload(page, *files):
    """Uploads these images, and leaves only them chosen."""
    sidebar = page.get_by_test_id("stSidebar")
    sidebar.locator("input[type=file]").first.set_input_files(files)
    expect(page.get_by_test_id("stMain").get_by_text(files[-1].name).first).to_be_visible()
    settle(page)
    chips = sidebar.locator('[class*="st-key-images"] [data-tag-index]')
    while (count := chips.count()) > len(files):
        chips.first.get_by_role("button").click()
        expect(chips).to_have_count(count - 1)
        settle(page)


def headings(page):
    return page.frame_locator("iframe").locator("h2")


def test_everything_survives_a_kill_and_a_lost_cookie(browser, photo, tmp_path):
    for at in range(6):
        photo.rotate(25 * at + 5).save(tmp_path / f"p{at}.png")
    torch.save(timm.create_model("resnet10t", num_classes=2).state_dict(), tmp_path / "best.pt")
    (tmp_path / "names.txt").write_text("猫\ndog")
    with serving_recipe("new_head") as (address, _):
        page = new_page(browser, address)
        expect(tiles(page)).to_have_count(2)
        upload(page, *(tmp_path / f"p{at}.png" for at in range(5)))
        upload(page, tmp_path / "p5.png")
        go_to(page, "Models")
        form = page.get_by_test_id("stForm").filter(has_text="Add a model")
        for field, name in enumerate(("best.pt", "names.txt")):
            form.locator("input[type=file]").nth(field).set_input_files(tmp_path / name)
            expect(form.get_by_text(name)).to_be_visible()
        form.get_by_role("textbox", name="Architecture").fill("resnet10t")
        settle(page)
        page.get_by_role("button", name="Add model").dblclick()
        expect(page.get_by_text("timm:resnet10t@best.pt").first).to_be_visible()
        go_to(page, "Compare")
        expect(tiles(page)).to_have_count(6)
        drawn = sources(page)[2:]  # the recipe's head is random
        add_to_report(page, "kept note")
        go_to(page, "Stability")
        page.get_by_role("button", name="Diagnose").dblclick()
        for _ in range(3):
            expect(page.get_by_test_id("stMain").get_by_role("button", name="Stop")).to_be_visible()
            page.reload()
        expect(page.get_by_test_id("stMain").get_by_role("button", name="Stop")).to_be_visible()
        assert page.get_by_text("Waiting for other").count() == 0
        cookies = page.context.storage_state()
        assert all(cookie["expires"] > 0 for cookie in cookies["cookies"] if "camboard" in cookie["name"])
        page.close()

    port = int(address.rpartition(":")[2])
    with serving_recipe("new_head", port=port):
        page = new_page(browser, address, storage_state=cookies)
        expect(tiles(page)).to_have_count(6)
        assert sources(page)[2:] == drawn
        go_to(page, "Stability")
        expect(page.locator(".cb-lead")).to_contain_text("head")
        verdict, view = page.locator(".cb-lead").inner_text(), page.url
        page.close()

    with (tmp_path / "printed").open("w") as printed, serving_recipe("new_head", port=port, stdout=printed):
        page = new_page(browser, view)
        expect(page.get_by_text("1 uploaded image that this workspace does not have")).to_be_visible()
        expect(page.get_by_text("1 model from a file that this workspace does not have")).to_be_visible()
        assert not re.search(r"p5\.png|best\.pt|cat-and-coffee", page.get_by_test_id("stApp").inner_text())
        [link] = re.findall(r"http\S+workspace=\w+", (tmp_path / "printed").read_text())
        page.goto(link)
        expect(tiles(page)).to_have_count(6)
        assert "workspace=" not in page.url
        expect(page.get_by_text(re.compile("猫|dog")).first).to_be_visible()
        go_to(page, "Stability")
        expect(page.locator(".cb-lead")).to_have_text(verdict)
        go_to(page, "Workspace")
        names = (
            page.get_by_test_id("stMain").get_by_role("textbox").evaluate_all("boxes => boxes.map(box => box.value)")
        )
        assert names[1:9] == [
            *(f"p{at}.png" for at in range(6)),
            "timm:resnet10t@best.pt",
            "recipes.py:new_head on p5.png",
        ]
        go_to(page, "Report")
        assert "kept note" in download(page, "Download report", tmp_path / "report.html").read_text()


def test_tabs_left_open_through_a_restart_keep_what_was_typed_and_what_comes_next(browser, monkeypatch, tmp_path):
    with serving_recipe("healthy") as (address, _):
        page = new_page(browser, f"{address}/report")
        expect(headings(page).first).to_be_visible()
        settle(page)
        other = page.context.new_page()
        other.goto(address)
        expect(tiles(other)).to_have_count(2)
        click(other, "Add to report")
        other.get_by_role("textbox", name="Notes").fill("still in the menu")
        page.get_by_role("textbox", name="Report notes").fill("still has the cursor")
        third = page.context.new_page()
        third.goto(f"{address}/report")
        third.get_by_role("textbox", name="Report notes").fill("newer")
        third.keyboard.press("Tab")
        expect(third.frame_locator("iframe").get_by_text("newer")).to_be_visible()
        third.close()
    with page.expect_event("load"), other.expect_event("load"), contextlib.ExitStack() as starting:
        starting.enter_context(serving_recipe("healthy", port=int(address.rpartition(":")[2])))
        running = starting.pop_all()
    with running:
        expect(page.frame_locator("iframe").get_by_text("still has the cursor")).to_be_visible()
        expect(page.frame_locator("iframe").get_by_text("newer")).to_be_visible()
        settle(page)
        page.get_by_role("textbox", name="Author").fill("typed afterwards")
        page.keyboard.press("Tab")
        expect(page.frame_locator("iframe").get_by_text("typed afterwards")).to_be_visible()
        expect(other.get_by_role("textbox", name="Notes")).to_have_value("still in the menu")
        go_to(other, "Models")
        go_to(other, "Compare")
        expect(other.get_by_role("textbox", name="Notes")).to_have_value("still in the menu")
        other.get_by_role("button", name="Add", exact=True).click()
        expect(other.get_by_text("Added as part 1")).to_be_visible()

        monkeypatch.setenv("CAMBOARD_HOME", str(tmp_path / "another home"))
        with serving_recipe("healthy") as (neighbour, _):
            other.goto(f"{neighbour}/?workspace=new")
            expect(tiles(other)).to_have_count(2)
        page.reload()
        expect(page.frame_locator("iframe").get_by_text("still in the menu")).to_be_visible()


def test_a_run_over_an_uploaded_zip_goes_on_through_a_reload_and_resumes_after_a_kill(browser, photo, tmp_path):
    archive = shutil.make_archive(str(tmp_path / "pets"), "zip", fill(tmp_path / "pets", photo, 240))
    with serving("-m", RESNET) as (address, _):
        page = new_page(browser, f"{address}/dataset")
        page.get_by_role("button", name="Your images").click()
        page.get_by_test_id("stPopoverBody").locator("input[type=file]").first.set_input_files(archive)
        expect(page.get_by_text("pets.zip")).to_be_visible()
        expect(page.locator(".cb-lead")).to_contain_text("Prefer model A")
        page.get_by_role("button", name="Keep them").dblclick()
        page.get_by_role("button", name="Run", exact=True).dblclick()
        expect(page.get_by_text(re.compile(r"\d+ of 240 images"))).to_be_visible()
        page.reload()
        expect(page.get_by_text(re.compile(r"^\d+ of 240 images"))).to_be_visible()
        cookies = page.context.storage_state()
        page.close()
    with serving("-m", RESNET, port=int(address.rpartition(":")[2])):
        page = new_page(browser, f"{address}/dataset", storage_state=cookies)
        page.get_by_role("button", name="Resume").click()
        expect(page.locator(".cb-lead")).to_contain_text("of the 240 images")
        settle(page)
        # The table is a canvas. Its first row is the most common mistake, or has it in the second column of answers.
        table = page.get_by_test_id("stDataFrame").first
        table.click(position={"x": table.bounding_box()["width"] - 40, "y": 52})
        expect(page.get_by_role("combobox", name="Show").first).to_have_value(re.compile("taken for"))


def test_two_tabs_and_double_clicks_give_one_report_whose_files_hold_its_parts(browser, cli, photo, tmp_path):
    photos = {name: photo.rotate(angle) for name, angle in (("a.png", 10), ("b.png", 80), ("c.png", 150))}
    for name, image in photos.items():
        image.save(tmp_path / name)
    with serving() as (address, _):
        page = new_page(browser, f"{address}/?model={RESNET}&layer=layer3&layer=layer4")
        expect(tiles(page)).to_have_count(2)
        for name in photos:
            upload(page, tmp_path / name)
            if name == "c.png":
                page.get_by_role("tab", name="Difference").click()
                expect(page.get_by_text("A − B")).to_be_visible()
            click(page, "Add to report")
            page.get_by_role("textbox", name="Title").fill(f"On {name}")
            page.keyboard.press("Escape")
            click(page, "Add to report")
            page.get_by_role("button", name="Add", exact=True).dblclick()
            expect(page.get_by_test_id("stPopoverBody")).to_have_count(0)
            settle(page)

        other = page.context.new_page()
        other.goto(f"{address}/?sample=rocket&model={RESNET}")
        expect(tiles(other)).to_have_count(4)
        page.reload()
        expect(page.get_by_text("A − B")).to_be_visible()
        expect(page.get_by_text("c.png").first).to_be_visible()

        go_to(page, "Report")
        go_to(other, "Report")
        expect(headings(page)).to_have_text(["1. On a.png", "2. On b.png", "3. On c.png", "Provenance"])
        page.locator("[class*=st-key-remove-] button:visible").first.dblclick(delay=150)
        expect(headings(page)).to_have_text(["1. On b.png", "2. On c.png", "Provenance"])
        other.locator("[class*=st-key-remove-] button:visible").nth(1).click()  # It still shows all three.
        expect(headings(other)).to_have_text(["On c.png", "How to read this", "Provenance"])
        click(page, "Undo")
        expect(headings(page)).to_have_text(["1. On a.png", "2. On c.png", "Provenance"])

        click(page, "edit")
        page.get_by_role("textbox", name="Notes", exact=True).fill("typed before Escape")
        page.keyboard.press("Escape")
        settle(page)
        page.get_by_role("textbox", name="Report notes").fill("typed just now")
        html = download(page, "Download report", tmp_path / "report.html").read_text()
        assert all(text in html for text in ("typed before Escape", "typed just now", "A − B"))
        assert "b.png" not in html

        page.goto(f"{address}/report?sample=rocket&model=timm:no_such_model")
        expect(headings(page)).to_have_count(3)
        click(page, "More files")
        arrays = zipfile.ZipFile(download(page, "Maps, activations", tmp_path / "arrays.zip"))
        tables = zipfile.ZipFile(download(page, "Tables as CSV", tmp_path / "tables.zip"))
        download(page, "Study, to reopen", tmp_path / "study.zip")
        page.keyboard.press("Escape")
        page.get_by_role("tab", name="Figure for a paper").click()
        figure = pypdf.PdfReader(download(page, "PDF", tmp_path / "figure.pdf")).pages[0].extract_text()

    assert "a.png" in figure
    assert "rocket" not in figure
    for folder, name in (("1-on-a-png", "a.png"), ("2-on-c-png", "c.png")):
        cell = json.loads(arrays.read(f"{folder}/result.json"))["cells"][1]
        assert cell["image"] == name
        expected = camboard.compare(photos[name], RESNET, "layer4").cell()
        assert_close(np.load(io.BytesIO(arrays.read(f"{folder}/maps.npz")))[cell["map"]], expected.map)
        assert_close(np.load(io.BytesIO(arrays.read(f"{folder}/tensors.npz")))[cell["activation"]], expected.activation)
        for table in (table for table in tables.namelist() if table.startswith(folder)):
            assert all(name in row for row in list(csv.reader(io.StringIO(tables.read(table).decode("utf-8-sig"))))[1:])
    status, printed = cli("replay", tmp_path / "study.zip", "--out", tmp_path / "again")
    assert (status, printed.count("part 1: "), printed.count("part 2: ")) == (0, 2, 2)


def test_a_note_in_the_menu_outlasts_a_swap_of_the_only_model(browser):
    with serving_recipe("healthy") as (address, _):
        page = new_page(browser, address)
        expect(tiles(page)).to_have_count(2)
        click(page, "Add to report")
        page.get_by_role("textbox", name="Notes").fill("a draft")
        page.keyboard.press("Escape")
        page.get_by_test_id("stSidebar").get_by_role("combobox", name="Models").click()
        page.keyboard.press("Backspace")
        page.keyboard.press("Escape")
        expect(tiles(page)).to_have_count(0)
        choose(page, "Models", "healthy")
        expect(tiles(page)).to_have_count(2)
        click(page, "Add to report")
        expect(page.get_by_role("textbox", name="Notes")).to_have_value("a draft")
