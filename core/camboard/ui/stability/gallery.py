"""The Stability page's examples to learn from, one for each kind of cause and warning."""

from dataclasses import dataclass

from camboard import tasks
from camboard.data.images import Photo
from camboard.explain.study import Question, Study
from camboard.models.recipe import Recipe
from camboard.stability.recipe.diagnosis import Diagnosis
from camboard.util.progress import Progress, part_of
from camboard.workspace.state import DiagnosisRequest

_TWIN_RUNS = 6


@dataclass(frozen=True)
class Example:
    """A model and a method that show one kind of cause or warning."""

    title: str
    kind: str  # of the cause or warning that it shows
    story: str  # what is wrong, for the visitor
    model: str  # as given to -m
    method: str = "gradcam"
    layers: tuple[str, ...] = ()
    twin: str | None = None  # its twin: a like model without the fault, which is shown beside it


GALLERY = (
    Example(
        "MobileNetV3 tutorial",
        "weights",
        "A pretrained trunk under a new head. Its author gets another heatmap on every run.",
        "example:tutorial",
        twin="example:trained_head",
    ),
    Example("Training crop", "input", "The training transform is still in use at test time.", "example:training_crop"),
    Example("Dropout left on", "forward", "A dropout was added after the call of eval().", "example:dropout"),
    Example(
        "GPU order",
        "kernels",
        "Low-precision sums that a GPU adds in any order. A CPU repeats them.",
        "example:gpu_order",
    ),
    Example(
        "A method that samples",
        "method",
        "Smooth Grad-CAM++ adds noise of its own.",
        "timm:resnet18.a1_in1k",
        "smoothgradcam++",
        ("layer3",),  # at the last layer the gradient is the same whatever the input
    ),
    Example(
        "Just set a seed",
        "untrained",
        "The tutorial with a seed. The map repeats, and means nothing.",
        "example:seeded_head",
    ),
    Example(
        "No eval()", "batch-statistics", "BatchNorm in training mode repeats, and is wrong.", "example:batch_statistics"
    ),
)


def _diagnose_example(example: Example, photo: Photo, runs: int, progress: Progress) -> list[Diagnosis]:
    """Diagnoses the example, and then its twin at the same layer if it has one."""
    share = 0.7 if example.twin else 1  # of the progress bar
    study = Study((photo,), (Recipe.of(example.model),), Question(example.layers, (example.method,)))
    found = [tasks.diagnose(study, runs, part_of(progress, 0, share))]
    if example.twin:
        twin_study = Study((photo,), (Recipe.of(example.twin),), Question(layers=(found[0].layer,)))
        found.append(tasks.diagnose(twin_study, _TWIN_RUNS, part_of(progress, share, 1)))
    return found


def diagnose_request(study: Study, request: DiagnosisRequest, progress: Progress) -> list[Diagnosis]:
    """Diagnoses the example that the request names, or else the study itself."""
    if example := next((example for example in GALLERY if example.kind == request.example), None):
        return _diagnose_example(example, study.photo, request.runs, progress)
    return [tasks.diagnose(study, request.runs, progress)]
