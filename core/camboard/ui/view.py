"""What one browser tab is looking at. It is a plain value, and all of it can be written into the tab's URL."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from camboard.data.geometry import Frame
from camboard.data.targets import Score
from camboard.data.windowing import Window
from camboard.explain.study import MOST_CLASSES, MOST_LAYERS, MOST_MODELS
from camboard.report.style import Style

FIRST_IMAGE = "sample:cat-and-coffee"
MOST_SHOWN = 16  # images in one comparison
# The models that are chosen at first, unless the command line names some.
STARTERS = ("timm:resnet18.a1_in1k", "timm:mobilenetv3_large_100.ra_in1k", "timm:efficientnet_b0.ra_in1k")


class View(BaseModel):
    """A tab's choices. Images and models go by their ids in the workspace. `Question` explains most of the rest."""

    model_config = ConfigDict(frozen=True)

    images: Annotated[tuple[str, ...], Field(max_length=MOST_SHOWN)] = (FIRST_IMAGE,)
    window: Window | None = None  # for images with more than 8 bits; None chooses one that fits them all
    models: Annotated[tuple[str, ...], Field(max_length=MOST_MODELS)] = STARTERS
    layers: Annotated[tuple[str, ...], Field(max_length=MOST_LAYERS)] = ()  # an owner goes by its id
    methods: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    own_classes: tuple[tuple[int, ...], ...] = ()  # each image's, from an opened study
    like: Annotated[tuple[str, ...], Field(max_length=MOST_CLASSES)] = ()
    texts: tuple[str, ...] = ()
    region: Frame | None = None
    score: Score = "logit"
    crop: bool = False
    seed: int = 0
    style: Style = Style()
    # The choices that belong to one page, such as its open tab, under names like "compare.tab".
    picks: dict[str, tuple[str, ...]] = {}
