"""The dashboard in Chromium: a cached grid drawn again, eight visitors at once, and memory over 300 interactions."""

import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode

import psutil
from measure import report
from playwright.sync_api import expect

sys.path.insert(0, str(Path(__file__).parents[1]))
from camboard.ui.session import STARTERS
from tests.helpers.browsing import IDLE, choose, chromium, new_page, serving, settle, sources, tiles

MODELS = [
    *STARTERS,
    "timm:resnet50.a1_in1k",
    "timm:convnext_tiny.fb_in1k",
    "example:trained_head",
    "example:seeded_head",
]
MODELS += [
    "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "timm:swin_tiny_patch4_window7_224.ms_in1k",
    "example:dropout",
]
SAMPLES = {"cat": "Cat", "coffee": "Coffee", "rocket": "Rocket", "cat-and-coffee": "Cat and coffee"}
ALL_NEW = """old => { const images =
    [...document.querySelectorAll('[data-testid=stMain] [data-testid=stImage] img[alt*=peak]')];
    return images.length == 12 &&
        images.every(image => image.complete && !old.includes(image.src.split('/').pop())) }"""


def server(**settings):
    cache = tempfile.mkdtemp(dir=SCRATCH.name)
    return serving(env=os.environ | {"CAMBOARD_CACHE": cache, "CAMBOARD_HOME": cache, **settings})


def pick_image(page, title):
    """Swaps the image in one step, as Back does. In the sidebar that would be two: add one, and remove the other."""
    old, start = sources(page), time.perf_counter()
    page.evaluate(
        """name => {
            const url = new URL(location.href);
            url.searchParams.set("sample", name);
            history.pushState({}, "", url);
            dispatchEvent(new PopStateEvent("popstate"));
        }""",
        title.lower(),
    )
    return old, start


def redraw(browser):
    """From the change to another image until all twelve pictures show. The models are loaded either way."""
    times = {"computed": [], "cached": []}
    with server() as (address, _):
        for class_index in range(3):
            page = new_page(browser, f"{address}/?class={class_index}")
            expect(tiles(page)).to_have_count(12)
            for kind in times:
                for title in ("Cat", "Coffee", "Rocket"):
                    settle(page)
                    old, start = pick_image(page, title)
                    page.wait_for_function(ALL_NEW, arg=old)
                    times[kind].append(time.perf_counter() - start)
            page.close()
    computed, cached = map(statistics.median, times.values())
    print(f"  seconds: computed {computed:.2f}, cached {cached:.2f}")
    report("A cached 3 × 4 grid in the browser", cached / computed, "the time to compute it", 1 / 3, at_most=True)


def crowd(browser):
    views = [
        urlencode(
            {"sample": list(SAMPLES)[at % 4], "model": [MODELS[at], MODELS[at + 1]], "class": 100 * at}, doseq=True
        )
        for at in range(8)
    ]

    def drawn(page):
        expect(tiles(page)).to_have_count(8)
        settle(page)
        return sources(page)

    with server() as (address, _):
        together = [drawn(page) for page in [new_page(browser, f"{address}/?{view}") for view in views]]
    with server() as (address, _):
        alone = [drawn(new_page(browser, f"{address}/?{view}")) for view in views]
    same = sum(ours == theirs for ours, theirs in zip(together, alone, strict=True))
    print(f"{same} of 8 visitors at once get the very pictures that they get alone")


def soak(browser):
    generator, memory = random.Random(0), []
    with server() as (address, process):
        page = new_page(browser, address)
        for turn in range(300):
            if turn % 3 == 0:
                view = {"model": generator.sample(MODELS, 2), "class": generator.randrange(1000), "sample": "rocket"}
                page.goto(f"{address}/?{urlencode(view, doseq=True)}")
                expect(tiles(page)).to_have_count(8)
            elif turn % 3 == 1:
                choose(page, "Methods", generator.choice(["LayerCAM", "HiResCAM", "Finer-CAM"]))
            else:
                pick_image(page, generator.choice(["Cat", "Coffee"]))
                settle(page)
            page.locator(IDLE).wait_for()
            memory.append(psutil.Process(process.pid).memory_info().rss / 1e6)
    peaks = [max(memory[start : start + 50]) for start in range(0, 300, 50)]
    print("  MB, the peak of each 50 interactions:", ", ".join(f"{peak:.0f}" for peak in peaks))
    report(
        "Interactions 201 to 300 against 101 to 200", max(peaks[4:]) / max(peaks[2:4]), "the memory", 1.1, at_most=True
    )


SCRATCH = tempfile.TemporaryDirectory()
for part in (redraw, crowd, soak):
    if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
        with chromium() as launched:
            part(launched)
