"""What a user waits for: the command, the dashboard's launch, the writing of files, and the first verdict."""

import io
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from measure import launch, report, timed
from playwright.sync_api import expect

import camboard

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.helpers.browsing import chromium, new_page, serving, settle, tiles

MODELS = ["timm:resnet18.a1_in1k", "timm:mobilenetv3_large_100.ra_in1k"]
PHOTO = Path(camboard.__file__).parent / "samples/chelsea.png"
# The same eight maps as pytorch-grad-cam's README would draw them, each saved as a picture.
SCRIPT = """
import sys
import numpy as np, timm
from PIL import Image
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.image import preprocess_image, show_cam_on_image

photo = np.float32(Image.open(sys.argv[1]).convert("RGB").resize((224, 224))) / 255
x = preprocess_image(photo, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
layers = {
    "resnet18.a1_in1k": ["layer1", "layer2", "layer3", "layer4"],
    "mobilenetv3_large_100.ra_in1k": ["blocks.1", "blocks.2", "blocks.4", "blocks.6"],
}
for name in layers:
    model = timm.create_model(name, pretrained=True).eval()
    for layer in layers[name]:
        with GradCAM(model, [model.get_submodule(layer)]) as cam:
            Image.fromarray(show_cam_on_image(photo, cam(x, None)[0], True)).save(f"{sys.argv[2]}/{name}-{layer}.png")
"""


def environment(cache=None):
    folder = tempfile.mkdtemp(dir=SCRATCH.name)
    return os.environ | {"CAMBOARD_CACHE": str(cache or folder), "CAMBOARD_HOME": folder, "HF_HUB_OFFLINE": "1"}


def command():
    home = Path(SCRATCH.name)
    ours = [sys.executable, "-m", "camboard", "compare", PHOTO, "-m", MODELS[0], "-m", MODELS[1]]
    ours += ["--out", home / "out", "--force"]
    times = timed(
        cached=lambda: launch(*ours, env=environment(home / "cache")),
        empty=lambda: launch(*ours, env=environment()),
        script=lambda: launch(sys.executable, "-c", SCRIPT, PHOTO, home, env=environment()),
    )
    report("The command, all cached", times["script"] / times["cached"], "a grad-cam script's speed", 3)
    report("The command, with an empty cache", times["script"] / times["empty"], "a grad-cam script's speed", 1)


def first_grid():
    times = {"empty": [], "cached": []}
    with chromium() as browser:
        for turn in range(3):
            for own in times.values():
                page, start = new_page(browser, "about:blank"), time.perf_counter()
                with serving(env=environment(Path(SCRATCH.name) / f"launch{turn}")) as (address, _):
                    page.goto(address)
                    expect(tiles(page)).to_have_count(12)
                    own.append(time.perf_counter() - start)
                    settle(page)
                page.close()
    empty, cached = map(statistics.median, times.values())
    print(f"  seconds: empty {empty:.2f}, cached {cached:.2f}")
    report("From the launch to the first grid, cached", cached / empty, "the time with an empty cache", 0.45, True)


def plain_figure(result):
    """The least that a user would write: the same pictures in a matplotlib grid, saved in three forms."""
    rows = len(result.cells) // 4
    figure = Figure((6.9, 1.15 * rows))
    for axes, cell in zip(figure.subplots(rows, 4).ravel(), result.cells, strict=True):
        axes.imshow(np.asarray(camboard.picture(cell)), interpolation="none")
        axes.set_title(cell.layer, fontsize=6)
        axes.set_axis_off()
    for kind in ("pdf", "svg", "png"):
        figure.savefig(io.BytesIO(), format=kind, dpi=350)


def writing():
    methods, out = ["gradcam", "layercam", "hirescam", "xgradcam", "gradcam++"], Path(SCRATCH.name) / "written"
    small = camboard.compare("sample:cat", MODELS, methods=methods[:3])
    large = camboard.compare(["sample:cat", "sample:coffee"], MODELS, methods=methods, classes=[285, 967, 1])
    opacities = iter(np.linspace(0.5, 0.7, 100))  # so that no picture is drawn from memory
    for result in (small, large):
        times = timed(
            camboard=lambda result=result: camboard.save(result, out, force=True, opacity=next(opacities)),
            plain=partial(plain_figure, result),
            seconds=0,
            least=1,
        )
        work = f"Writing all files for {len(result.cells)} cells"
        report(work, times["plain"] / times["camboard"], "the speed of a matplotlib figure alone", 2)
    report("Their PDF", (out / "figure.pdf").stat().st_size / 1e6, "a megabyte", 10, at_most=True)


def first_verdict():
    cache = Path(SCRATCH.name) / "evidence"
    with chromium() as browser:
        for kind in ("empty", "cached"):
            with serving(env=environment(cache)) as (address, _):
                page = new_page(browser, address)
                expect(tiles(page)).to_have_count(12)
                settle(page)
                start = time.perf_counter()
                page.get_by_test_id("stTopNavLink").filter(has_text="Evidence").first.click()
                ranking = page.get_by_role("tab", name="Ranking")
                page.get_by_text("Tested so far").or_(ranking).first.wait_for()
                first = time.perf_counter() - start
                ranking.wait_for()
                whole = time.perf_counter() - start
            print(f"  seconds, {kind}: the first verdict {first:.1f}, all twelve {whole:.1f}")
            if kind == "empty":
                report("The Evidence page's first verdict", first / whole, "the time for all", 1 / 3, at_most=True)


SCRATCH = tempfile.TemporaryDirectory()
for part in (command, first_grid, writing, first_verdict):
    if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
        part()
