"""Brings the parsed JSON of an earlier release's file up to date.

Only the functions that read a file call these, so all other code meets today's formats alone.
"""

from typing import Any

Content = dict[str, Any]


def study_from_format_1(content: Content) -> Content:
    """Format 1 is one study of one image. The parts of its report do not say what they were made from."""
    study = _with_settings_of_0_1(content) | {"id": "main", "images": [content.get("image")]}
    return {"studies": [study], "report": content.get("report") or {}}


def batch_from_0_1(content: Content, successor: Content | None = None) -> Content:
    """Completes a batch.json of camboard 0.1, which has no record of its models' code. Any other is left as it is.

    Its rows are all made again when it is resumed. So what it lacks is taken from the `successor` that resumes it,
    provided that this names the same models.
    """
    if "code" in content:
        return content
    content = _with_settings_of_0_1(content)
    if successor and _named(content["models"]) == _named(successor["models"]):
        return content | {key: successor[key] for key in ("models", "preprocessing", "code")}
    return content


def _with_settings_of_0_1(content: Content) -> Content:
    """camboard 0.1 read every output as classes, and built every GoogLeNet and Inception with `transform_input`."""
    implied, models = {"task": "classification", "transform_input": True}, content.get("models")
    is_sound = isinstance(models, list) and all(isinstance(model, dict) for model in models)
    return content | {"models": [implied | model for model in content["models"]] if is_sound else [{}]}


def _named(models: list[Content]) -> list[tuple[Any, Any]]:
    return [(model.get("name"), model.get("spec")) for model in models]
