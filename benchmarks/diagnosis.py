"""The default diagnosis of the MobileNetV3 tutorial, against launches of the script that draws its one heatmap."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from measure import launch, report

ROOT = Path(__file__).parents[1]
IMAGE = ROOT / "core/camboard/samples/chelsea.png"


def diagnose(*options):
    with tempfile.TemporaryDirectory() as out:
        return launch(
            sys.executable,
            "-m",
            "camboard",
            "diagnose",
            IMAGE,
            "-m",
            "example:tutorial",
            *options,
            "--out",
            out,
            statuses=(1,),
        )


def script():
    return launch(
        sys.executable, ROOT / "examples/mobilenet_tutorial.py", IMAGE, env=os.environ | {"MPLBACKEND": "agg"}
    )[0]


script()
rounds = [(script(), *diagnose()) for _ in range(3)]
plain, seconds, memory = map(statistics.median, zip(*rounds, strict=True))
many_seconds, many_memory = diagnose("--runs", 160)
print(f"  seconds: script {plain:.1f}, 16 runs {seconds:.1f}, 160 runs {many_seconds:.1f}")
print(f"  MB: {memory:.0f}, {many_memory:.0f}")
report("Default diagnosis of the tutorial", seconds / plain, "one launch's time", 6, at_most=True)
report("160 runs against 16", many_seconds / seconds, "the time", 10, at_most=True)
report("160 runs against 16", many_memory / memory, "the memory", 1.1, at_most=True)
