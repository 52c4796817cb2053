"""Defines the commands and options of `camboard`, with their help."""

import argparse
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from camboard.version import __version__

_MODELS = """\
A MODEL is one of:
  timm:resnet50.a1_in1k, torchvision:resnet50, keras:VGG16   a library's pretrained model
  timm:resnet18@runs/best.ckpt                               that architecture with your weights
  'timm:resnet18@runs/epoch*.pth'                            each file that matches, in order
  model.keras, model.h5, model.pt2, model.onnx               a saved model
  yolo:best.pt                                               an Ultralytics YOLO, if ultralytics is installed
  file.py:function                                           a recipe that returns a model or (model, preprocess)
  'file.py:function@runs/epoch*.pt'                          that model with the weights of each file

Exit status: 0 done; 1 a cause or warning found, a replay that differs, or a model failed; 2 bad input."""
_PER_MODEL = "Given once, it is for your own models; or give it once per -m, with 'auto' for none."


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Parses the arguments that follow the program's name. With no command among them, `command` is "dashboard".

    Each command's one positional argument, be it an image, a script, a folder or a study, is called `target`.
    """
    layout: dict[str, Any] = {"epilog": _MODELS, "formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = argparse.ArgumentParser(
        "camboard",
        description="Where vision models look, and why that changes. Alone, starts the dashboard.",
        **layout,
    )
    parser.add_argument("--version", action="version", version=f"camboard {__version__}")
    _add_models(parser, required=False)
    parser.add_argument(
        "--batch", action="append", default=[], type=Path, metavar="DIR", help="a batch's --out, to show"
    )
    parser.add_argument(
        "--folder", action="append", default=[], type=Path, metavar="DIR", help="images for the Dataset page to run on"
    )
    parser.add_argument("--port", type=int, help="default: 8501, or the next free one")
    parser.add_argument("--headless", action="store_true", help="do not open a browser")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(
        name: str, summary: str, target: str, target_help: str, several: bool = False
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, **layout)
        sub.add_argument("target", metavar=target, type=Path, nargs="+" if several else None, help=target_help)
        sub.add_argument("--out", required=True, type=Path, metavar="DIR", help="where the files go")
        sub.add_argument("--force", action="store_true", help="overwrite earlier results there")
        sub.add_argument("--title", default="", help="the report's title")
        return sub

    compare = command(
        "compare", "draw heatmaps for several images, models and layers", "IMAGE", "image files, or sample:cat", True
    )
    diagnose = command(
        "diagnose", "name the cause of a heatmap that changes between runs", "IMAGE", "an image file, or sample:cat"
    )
    script = command(
        "diagnose-script", "do so for a script or a notebook", "SCRIPT", ".py or .ipynb; arguments follow --"
    )
    evidence = command("evidence", "test which heatmaps deserve belief", "IMAGE", "an image file, or sample:cat")
    batch = command("batch", "compare models over a folder", "FOLDER", "images; subfolder names are labels")
    replay = command(
        "replay", "run a stored study again and check it", "STUDY.json", "with its images beside it; or a study.zip"
    )
    for sub in (compare, diagnose, evidence, batch):
        _add_models(sub, required=True)
        _add_question(sub)
    _add_models(replay, required=False)
    for sub in (compare, evidence):
        sub.add_argument("--tensors", action="store_true", help="also write activations and gradients")
        sub.add_argument("--no-cache", action="store_true", help="neither read nor write the tensor cache")
        _add_looks(sub)
    for sub in (compare, evidence, diagnose, script):
        sub.add_argument("--author", default="", help="whose report it is")
    diagnose.add_argument("--runs", type=int, default=16, help="default: 16")
    script.add_argument("--runs", type=int, default=3, help="default: 3")
    script.add_argument("--timeout", type=float, default=120, metavar="SECONDS", help="per launch; default: 120")
    script.add_argument("--observe-only", action="store_true", help="launch it --runs times and no more")
    batch.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, as in tcp://127.0.0.1:8786")
    batch.add_argument("--concepts", action="store_true", help="find what each model recognises, with example patches")
    batch.add_argument("--shortcuts", action="store_true", help="look for marks, tints and the like that a model uses")
    batch.add_argument("--repair", action="store_true", help="also refit the last layer of a model that uses one")
    batch.add_argument(
        "--min-agreement",
        type=float,
        metavar="R",
        help="exit with 1 if, in any class, a model's maps agree less with the first's",
    )
    for sub in (batch, parser):
        sub.add_argument(
            "--masks", type=Path, metavar="PATH", help="a folder of masks or boxes, or a COCO or CVAT file"
        )
        sub.add_argument(
            "--metadata", type=Path, metavar="FILE.csv", help="each image's label, and groups such as its camera"
        )
    batch.add_argument("--split", metavar="NAME", help="the split to judge by, or all; default: the held-out one")
    batch.add_argument("--faithfulness", action="store_true", help="add deletion and insertion scores (slow)")

    actions = [action for one in (parser, *commands.choices.values()) for action in one._actions]  # noqa: SLF001
    switches = [flag for action in actions if action.nargs == 0 for flag in action.option_strings]
    argv = _command_first(argv, commands.choices, switches)
    # What follows "--" belongs to the user's script, so argparse must not see it.
    cut = argv.index("--") if argv[:1] == ["diagnose-script"] and "--" in argv else len(argv)
    arguments = parser.parse_args(_window_joined(argv[:cut]), argparse.Namespace(script_arguments=argv[cut + 1 :]))
    arguments.command = arguments.command or "dashboard"
    return arguments


def _command_first(argv: list[str], commands: Collection[str], switches: Collection[str]) -> list[str]:
    """Moves the command ahead of any options, which argparse would otherwise read as the dashboard's and then drop."""
    for at, word in enumerate(argv):
        before = argv[at - 1] if at else ""
        is_value = re.fullmatch(r"-m|--[a-z-]+", before) and before not in switches
        if word in commands and not is_value:
            return [word, *argv[:at], *argv[at + 1 :]]
    return argv


def _window_joined(argv: list[str]) -> list[str]:
    """Joins --window and its value, since argparse takes a value such as -160,240 for an option."""
    words = iter(argv)
    return [f"--window={next(words, '')}" if word == "--window" else word for word in words]


def _add_models(parser: argparse.ArgumentParser, required: bool) -> None:
    """Adds the options that say which models to run, and how."""
    many: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("-m", "--model", **many, dest="models", metavar="MODEL", required=required, help="repeatable")
    parser.add_argument("--name", **many, help=f"what to call a model. {_PER_MODEL}")
    scalings = "imagenet, unit, symmetric, raw or caffe, with any of size=N, mean=R/G/B, std=R/G/B, gray, bgr"
    parser.add_argument("--preprocess", **many, metavar="P", help=f"{scalings}. {_PER_MODEL}")
    parser.add_argument(
        "--labels",
        **many,
        metavar="FILE",
        help=f"class names as text, CSV, JSON or YAML; the names of values need --task regression. {_PER_MODEL}",
    )
    between = "what lies between the Linear layers of a checkpoint's head, if camboard asks: relu, gelu, none and so on"
    parser.add_argument("--head-activation", **many, metavar="A", help=f"{between}. {_PER_MODEL}")
    transform = "whether a torchvision GoogLeNet or Inception checkpoint was trained with transform_input"
    parser.add_argument("--transform-input", **many, choices=("yes", "no", "auto"), help=f"{transform}. {_PER_MODEL}")
    task = "what the output means: classification, multi-label, regression, embedding, segmentation or detection"
    parser.add_argument("--task", **many, metavar="T", help=f"{task}. {_PER_MODEL}")
    parser.add_argument("--output", **many, metavar="KEY", help=f"which of several outputs to explain. {_PER_MODEL}")
    parser.add_argument("--multi-label", action="store_true", help="your own models have a sigmoid per class")
    parser.add_argument("--device", choices=("auto", "cpu", "cuda", "mps"), default="auto")


def _add_question(parser: argparse.ArgumentParser) -> None:
    """Adds the options that make up a `Question`."""
    many: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument(
        "--layer", **many, dest="layers", metavar="L", help="a name, MODEL::NAME, or last; default: each model's stages"
    )
    parser.add_argument(
        "--method",
        **many,
        dest="methods",
        metavar="M",
        help="gradcam, layercam, occlusion or one of nineteen others; default: one that suits the model",
    )
    parser.add_argument(
        "--class", **many, dest="classes", metavar="C", help="an index, a label or own-top; in a batch, label"
    )
    parser.add_argument("--like", **many, metavar="IMAGE", help="explain an embedding's similarity to this image")
    parser.add_argument("--text", **many, dest="texts", help="explain an image-text model's match with this text")
    region = "in shares of the image; it narrows a segment or the search for a box"
    parser.add_argument("--region", metavar="LEFT,TOP,RIGHT,BOTTOM", help=region)
    parser.add_argument("--score", choices=("logit", "probability"), default="logit")
    parser.add_argument("--crop", action="store_true", help="take the centre crop, not the whole image")
    window = "the values that become black and white in images with more than 8 bits; default: one that fits them all"
    parser.add_argument("--window", metavar="LOW,HIGH", help=window)
    parser.add_argument("--seed", type=int, default=0, help="for sampling methods and diagnoses; default: 0")


def _add_looks(parser: argparse.ArgumentParser) -> None:
    """Adds the options that say how the report's grid and the figure are drawn."""
    looks = parser.add_argument_group("the grid and the figure")
    axes = ("image", "model", "layer", "method", "class")
    looks.add_argument("--rows", choices=axes, help="default: all that the columns are not")
    looks.add_argument("--columns", choices=axes, help="default: the first of layer, method, model, class to vary")
    looks.add_argument("--width", metavar="W", help="the figure's: column, page, or a length such as 3.5in or 88mm")
    captions = "under its pictures: none, or some of image,class,probability,layer,method,peak"
    looks.add_argument("--captions", metavar="C,C", help=captions)
    looks.add_argument("--view", choices=("overlay", "heatmap", "matrix", "added"), help="default: overlay")
    looks.add_argument("--colour-map", metavar="NAME", help="any of matplotlib's; default: inferno")
    looks.add_argument("--opacity", type=float, help="from 0 to 1; default: 0.6")
    looks.add_argument("--signed", action="store_true", help="show evidence against the class too")
    looks.add_argument("--shared-scale", action="store_true", help="one colour scale for all maps of a method")
