"""Reads a diagnosis.json, so that a diagnosis from the command line can be shown in the dashboard."""

import base64
import io
from typing import Annotated, Literal

from PIL import Image
from pydantic import Field

from camboard.errors import InputError
from camboard.stability.conclusion import FORMAT
from camboard.stability.findings import FactorCheck, Finding, Kind
from camboard.stability.script.diagnosis import LaunchPicture, ScriptDiagnosis
from camboard.stability.script.procedure import MOST_RUNS
from camboard.util.text import listed
from camboard.util.versioned import StoredValue, parse_versioned, validated

DIAGNOSIS_NAME = "diagnosis.json"
_MOST_PIXELS = 1_000_000  # of one launch's picture
_UNSEEN = "This file has no record that the script's own heatmap was compared. Diagnose the script again to check that."


class _Finding(StoredValue):
    kind: Kind
    where: tuple[str, ...]
    fix: str
    evidence: str
    shown_by: Literal["experiment", "observation"]
    # The format does not require these three.
    what: str = ""
    why: str = ""
    advice: str = ""


class _Picture(StoredValue):
    launch: int
    source: str
    png: str  # in base64


class _DiagnosisFile(StoredValue):
    name: str
    verdict: str
    headline: str = ""
    causes: list[_Finding]
    warnings: list[_Finding]
    stages: list[FactorCheck]
    notes: list[str]
    pictures: Annotated[list[_Picture], Field(max_length=MOST_RUNS)] = []


def parse_diagnosis(data: bytes, name: str = DIAGNOSIS_NAME) -> ScriptDiagnosis:
    """The conclusion in a diagnosis.json, with a script's pictures. Raises InputError with what is wrong in it."""
    content = parse_versioned(data, name, "diagnosis", FORMAT)
    stored = validated(_DiagnosisFile, content, name, "diagnosis")
    maps_compared = "heatmap_seen" in content or "layer" in content  # only a recipe's diagnosis has a layer
    return ScriptDiagnosis(
        name=stored.name,
        headline=stored.headline or stored.verdict,
        verdict=stored.verdict,
        causes=list(map(_finding, stored.causes)),
        warnings=list(map(_finding, stored.warnings)),
        stages=stored.stages,
        notes=stored.notes if maps_compared else [*stored.notes, _UNSEEN],
        pictures=[LaunchPicture(one.launch, one.source, _image(one.png, name)) for one in stored.pictures],
    )


def _finding(stored: _Finding) -> Finding:
    place = f"It lies in {listed(stored.where, 12)}."
    words = stored.what or f"A fault of the kind “{stored.kind}”", stored.why or place, stored.advice
    return Finding(
        stored.kind, stored.where, *words, stored.fix, stored.evidence, None, stored.shown_by == "experiment", ()
    )


def _image(png: str, name: str) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(base64.b64decode(png)), formats=["PNG"])
        if image.width * image.height > _MOST_PIXELS:
            raise OSError("too large")
        return image.convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} is not a usable diagnosis: one of its pictures is damaged.") from error
