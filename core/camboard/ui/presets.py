"""The Compare page's ready-made comparisons, which take one click each."""

from dataclasses import dataclass

import streamlit as st

from camboard.explain.asked import Reference
from camboard.explain.study import LAST, Question
from camboard.models.recipe import Recipe
from camboard.report.style import Style
from camboard.samples import sample
from camboard.ui.session import FIRST_IMAGE, STARTERS, current_session


@dataclass(frozen=True)
class Preset:
    """A full set of choices for the sidebar and the display."""

    story: str  # what to notice, shown as the button's tooltip
    images: tuple[str, ...]
    models: tuple[str, ...]
    question: Question
    style: Style

    def apply(self) -> None:
        """Makes these the visitor's choices. It sets widgets, so it must run as a callback."""
        current_session().choose([*map(Recipe.of, self.models)], self.question, self.style)
        st.session_state["images"] = list(self.images)


PRESETS = {
    "Three small models": Preset("Each at its four stages.", (FIRST_IMAGE,), STARTERS, Question(), Style()),
    "Three images": Preset(
        "Images as rows and models as columns, as in a paper. The Report page has the figure.",
        ("sample:cat", "sample:coffee", "sample:rocket"),
        STARTERS,
        Question((LAST,)),
        Style(),
    ),
    "Cat or coffee": Preset(
        "Each class should light its own half.",
        (FIRST_IMAGE,),
        STARTERS,
        Question((LAST,), classes=("label:Egyptian cat", "label:espresso")),
        Style(rows="class", columns="model"),
    ),
    "Like a photo (DINOv2)": Preset(
        "An embedding has no classes. Each map shows what resembles the small photo in its corner (88 MB).",
        (FIRST_IMAGE,),
        ("hf:facebook/dinov2-small",),
        Question(like=(Reference.of(sample("cat")), Reference.of(sample("coffee")))),
        Style(rows="model", columns="class"),
    ),
    "Matching a text (SigLIP)": Preset(
        "Each map shows what matches its text. Type your own under “Other targets” (813 MB).",
        (FIRST_IMAGE,),
        ("hf:google/siglip-base-patch16-224",),
        Question(texts=("a photo of a cat", "a photo of a cup of coffee")),
        Style(rows="model", columns="class"),
    ),
    "A detected box (DETR)": Preset(
        "Each map explains the outlined box. Pick another under “Found in the image” (167 MB).",
        (FIRST_IMAGE,),
        ("hf:facebook/detr-resnet-50",),
        Question(classes=("label:cat", "label:cup")),
        Style(rows="class", columns="layer"),
    ),
    "Six methods": Preset(
        "They agree at the last layer and part before it.",
        (FIRST_IMAGE,),
        STARTERS[:1],
        Question(methods=("gradcam", "gradcam++", "xgradcam", "hirescam", "layercam", "gradcam-elementwise")),
        Style(rows="layer", columns="method"),
    ),
    "VGG16 tutorial": Preset(
        "Keras beside PyTorch on the same weights (527 MB), with the tutorial's softmax score and jet overlay.",
        ("sample:cat",),
        ("keras:VGG16@timm:vgg16.tv_in1k", "timm:vgg16.tv_in1k"),
        Question(("block5_conv3", "features.29"), score="probability"),
        Style(view="added", colour_map="jet", opacity=0.5, rows="layer", columns="model"),
    ),
}
