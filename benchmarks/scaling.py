"""Ten times the layers, pixels or channels must cost no more than ten times the time and memory."""

import tracemalloc

import timm
from measure import medians, report

import camboard
from camboard.samples import sample

MODEL, IMAGE = timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), sample("cat").image
NAMES = [layer.name for layer in next(iter(camboard.compare(IMAGE, [MODEL]).runs.values())).structure.layers]


def work(image=IMAGE, size=224, layers=None):
    return lambda: camboard.compare(image, [camboard.model(MODEL, preprocess=f"size={size}")], layers, cache=False)


def array_peak(run):
    """NumPy's arrays, which are all that camboard itself allocates."""
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


PAIRS = {
    "80 layers against 8": (work(layers=NAMES[:80:10]), work(layers=NAMES[:80])),
    "Input of 708² against 224²": (work(), work(size=708)),
    "Photo of 20 megapixels against 2": (work(IMAGE.resize((1732, 1155))), work(IMAGE.resize((5477, 3651)))),
}
for name, (small, large) in PAIRS.items():
    times = medians({"small": small, "large": large}, seconds=4)
    report(name, times["large"] / times["small"], "the time", 10, at_most=True)
    report(name, array_peak(large) / array_peak(small), "the memory", 10, at_most=True)
