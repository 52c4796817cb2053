"""The ids that are made of a model's settings. Stored views, settings and runs are found by them in every release.

Each is the digest of a text that is spelled out here, since a `repr` would change whenever a class does. A new setting
must add to these texts only when it is set.
"""

from collections.abc import Sequence
from dataclasses import replace

from camboard.explain.study import Question
from camboard.models.recipe import Recipe
from camboard.models.settings import Settings
from camboard.workspace.state import SavedSettings
from camboard.workspace.store import new_id

_FIRST = "preprocess={preprocess!r}, labels={labels!r}"
_REST = "head_activation={head_activation!r}, transform_input={transform_input!r}, task={task!r}, output={output!r}"
_SAVED = f"SavedSettings({_FIRST}, labels_file={{labels_file!r}}, multi_label={{multi_label!r}}, {_REST})"
_SETTINGS = (
    f"Settings({_FIRST}, multi_label={{multi_label!r}}, crop=False, {_REST}, transform=None, wants_classes=False, "
    "wants_likeness=False, functions=())"
)
_SPEC = (
    "ModelSpec(kind={kind!r}, library={library!r}, architecture={architecture!r}, path={path!r}, member={member!r}, "
    "head_activation=None, transform_input=None)"
)


class _Spelled(str):
    """A text that goes into a digest as it stands, without quotes."""

    __repr__ = str.__str__


def model_id_of(*source: object, settings: SavedSettings) -> str:
    """Stands for a model from this source with these settings."""
    return new_id(*source, _spelled(_SAVED, settings))


def settings_id(settings: Settings) -> str:
    """Stands for these settings, in an address."""
    return new_id(_spelled(_SETTINGS, settings))


def run_id(recipes: Sequence[Recipe], question: Question) -> str:
    """Names the folder of a run with these models and this question. It changes when a model's own file does."""

    def stamp(recipe: Recipe) -> int | None:
        file = recipe.spec and recipe.spec.path
        return file.stat().st_mtime_ns if file and file.exists() else None

    models = [(r.name, _spelled(_SPEC, r.spec), _spelled(_SETTINGS, r.settings), r.device, stamp(r)) for r in recipes]
    # Stored runs spell the default as Grad-CAM, so that and a choice of Grad-CAM change places.
    methods = {(): ("gradcam",), ("gradcam",): ()}.get(question.methods, question.methods)
    return new_id(models, replace(question, methods=methods))


def _spelled(template: str, value: object) -> _Spelled:
    return _Spelled(template.format(**vars(value)))
