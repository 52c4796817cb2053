"""The result of diagnosing a script: a conclusion, with the heatmap that each launch made."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from PIL import Image

from camboard.data.images import png_bytes
from camboard.models.observer.log import Log
from camboard.stability.conclusion import Conclusion
from camboard.stability.script.own_code import differing_outputs


@dataclass(frozen=True)
class LaunchPicture:
    """One launch's heatmap."""

    launch: int  # from 1
    source: str  # how and where it left the script
    image: Image.Image


@dataclass(frozen=True, eq=False, repr=False)
class ScriptDiagnosis(Conclusion):
    """A conclusion about a script or a notebook."""

    pictures: list[LaunchPicture]  # empty if no heatmap was seen

    def as_json(self) -> dict[str, Any]:
        """The content of diagnosis.json: the conclusion's, with each picture as a PNG in base64."""
        pictures = [
            {"launch": one.launch, "source": one.source, "png": base64.b64encode(png_bytes(one.image)).decode()}
            for one in self.pictures
        ]
        return super().as_json() | {"heatmap_seen": bool(pictures), "pictures": pictures}


def launch_pictures(logs: Sequence[Log]) -> list[LaunchPicture]:
    """A picture of one heatmap from each launch. Of several, it is the last that differs, or else the very last."""
    at = max((at for other in logs[1:] for at in differing_outputs(logs[0], other)), default=len(logs[0].outputs) - 1)
    pictures = []
    for launch, log in enumerate(logs, 1):
        if log.outputs:
            output = log.outputs[min(at, len(log.outputs) - 1)]
            shares = (output.picture - output.picture.min()) / (np.ptp(output.picture) or 1)
            is_colour = len(shares) == 3
            colours = shares.transpose(1, 2, 0) if is_colour else matplotlib.colormaps["inferno"](shares[0])[..., :3]
            image = Image.fromarray(np.rint(colours * 255).astype(np.uint8))
            pictures.append(LaunchPicture(launch, output.source, image))
    return pictures
