"""The Compare page's ready-made comparisons, which take one click each."""

from dataclasses import dataclass

from camboard.explain.study import LAST
from camboard.report.style import Style
from camboard.ui.session import Session
from camboard.ui.view import STARTERS, View


@dataclass(frozen=True)
class Preset:
    """A full set of choices for the sidebar and the display."""

    story: str  # what to notice, shown as the button's tooltip
    view: View

    def apply(self, session: Session) -> None:
        """Makes these the tab's choices. The workspace, with the visitor's settings for each model, stays as it is."""
        session.view = self.view.model_copy(update={"picks": session.view.picks})
        session.renew("examples")


PRESETS = {
    "Three small models": Preset("Each at its four stages.", View()),
    "Three images": Preset(
        "Images as rows and models as columns, as in a paper. The Report page has the figure.",
        View(images=("sample:cat", "sample:coffee", "sample:rocket"), layers=(LAST,)),
    ),
    "Cat or coffee": Preset(
        "Each class should light its own half.", View(layers=(LAST,), classes=("label:Egyptian cat", "label:espresso"))
    ),
    "Like a photo (DINOv2)": Preset(
        "An embedding has no classes. Each map shows what resembles the small photo in its corner (88 MB).",
        View(models=("hf:facebook/dinov2-small",), like=("sample:cat", "sample:coffee")),
    ),
    "Matching a text (SigLIP)": Preset(
        "Each map shows what matches its text. Type your own under “Other targets” (813 MB).",
        View(models=("hf:google/siglip-base-patch16-224",), texts=("a photo of a cat", "a photo of a cup of coffee")),
    ),
    "A detected box (DETR)": Preset(
        "Each map explains the outlined box. Pick another under “Found in the image” (167 MB).",
        View(models=("hf:facebook/detr-resnet-50",), classes=("label:cat", "label:cup")),
    ),
    "Six methods": Preset(
        "They agree at the last layer and part before it.",
        View(
            models=STARTERS[:1],
            methods=("gradcam", "gradcam++", "xgradcam", "hirescam", "layercam", "gradcam-elementwise"),
            style=Style(rows="layer", columns="method"),
        ),
    ),
    "VGG16 tutorial": Preset(
        "Keras beside PyTorch on the same weights (527 MB), with the tutorial's softmax score and jet overlay.",
        View(
            images=("sample:cat",),
            models=("keras:VGG16@timm:vgg16.tv_in1k", "timm:vgg16.tv_in1k"),
            layers=("block5_conv3", "features.29"),
            score="probability",
            style=Style(view="added", colour_map="jet", opacity=0.5),
        ),
    ),
}
