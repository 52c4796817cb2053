"""Lets a script run unattended: no window opens, nothing waits for a key, and what it shows or saves is noted."""

import importlib
import itertools
import re
from types import ModuleType
from typing import Any

from camboard.models.observer.outputs import OutputWatcher

_OPENCV_WINDOWS = re.compile("Window|Trackbar|MouseCallback")


def _nothing(*args: Any, **kwargs: Any) -> int:
    return 0


def quiet_opencv(cv2: ModuleType, outputs: OutputWatcher) -> None:
    """Disables OpenCV's windows, answers its waits for a key, and notes what `imshow` and `imwrite` are given."""
    # One of q, Escape, Enter and Space ends the usual "until a key is pressed" loop.
    keys = itertools.cycle([ord("q"), 27, 13, 32])
    stand_ins: dict[str, Any] = dict.fromkeys(filter(_OPENCV_WINDOWS.search, dir(cv2)), _nothing)
    stand_ins |= dict.fromkeys(("waitKey", "waitKeyEx", "pollKey"), lambda *_, **__: next(keys))
    vars(cv2).update(stand_ins, imread=outputs.reading(cv2.imread))
    vars(cv2).update(imshow=outputs.noting(_nothing, "cv2.imshow"), imwrite=outputs.noting(cv2.imwrite, "cv2.imwrite"))


def quiet_matplotlib(matplotlib: ModuleType, outputs: OutputWatcher) -> None:
    """Makes Matplotlib draw without a screen, whatever the script asks for, and notes the arrays that it draws."""
    matplotlib.use("agg")
    vars(matplotlib).update(use=_nothing)
    figure = importlib.import_module("matplotlib.figure").Figure
    figure.savefig = outputs.ignored(figure.savefig)
    axes, image = importlib.import_module("matplotlib.axes").Axes, importlib.import_module("matplotlib.image")
    for name in ("imshow", "pcolormesh", "pcolor", "contourf", "contour"):
        setattr(axes, name, outputs.noting(getattr(axes, name), name))
    vars(image).update(imsave=outputs.noting(image.imsave, "imsave"))


def quiet_pyplot(pyplot: ModuleType, outputs: OutputWatcher) -> None:
    """Keeps pyplot from showing figures or waiting for clicks."""
    switch = pyplot.switch_backend
    vars(pyplot).update(dict.fromkeys(("show", "pause", "waitforbuttonpress"), _nothing), ginput=lambda *_, **__: [])
    vars(pyplot).update(switch_backend=lambda _: switch("agg"))


def quiet_pillow(image: ModuleType, outputs: OutputWatcher) -> None:
    """Keeps Pillow from opening a viewer, and notes the images that are shown or saved."""
    image.Image.show = outputs.noting(_nothing, "Image.show")
    image.Image.save = outputs.noting(image.Image.save, "Image.save")
