"""Lets a script run unattended: no window opens, nothing waits for a key, and what it shows or saves is noted."""

import functools
import itertools
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from camboard.models.observer.log import Log
from camboard.util.arrays import fingerprint

_OPENCV_WINDOWS = re.compile("Window|Trackbar|MouseCallback")


def _nothing(*args: Any, **kwargs: Any) -> int:
    return 0


def _noting(log: Log, function: Callable[..., Any], position: int) -> Callable[..., Any]:
    """Wraps a function so that the picture among its arguments, at this position, is fingerprinted for the log."""

    @functools.wraps(function)
    def noted(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position and (picture := np.asarray(args[position])).dtype.kind in "fiub":
            log.pictures.append(fingerprint(picture))
        return function(*args, **kwargs)

    return noted


def quiet_opencv(cv2: ModuleType, log: Log) -> None:
    """Disables OpenCV's windows, answers its waits for a key, and notes what `imshow` and `imwrite` are given."""
    # One of q, Escape, Enter and Space ends the usual "until a key is pressed" loop.
    keys = itertools.cycle([ord("q"), 27, 13, 32])
    stand_ins: dict[str, Any] = dict.fromkeys(filter(_OPENCV_WINDOWS.search, dir(cv2)), _nothing)
    stand_ins |= dict.fromkeys(("waitKey", "waitKeyEx", "pollKey"), lambda *_, **__: next(keys))
    vars(cv2).update(stand_ins, imshow=_noting(log, _nothing, 1), imwrite=_noting(log, cv2.imwrite, 1))


def quiet_matplotlib(matplotlib: ModuleType, log: Log) -> None:
    """Makes Matplotlib draw without a screen, whatever the script asks for."""
    matplotlib.use("agg")
    vars(matplotlib).update(use=_nothing)


def quiet_pyplot(pyplot: ModuleType, log: Log) -> None:
    """Keeps pyplot from showing figures or waiting for clicks, and notes what `imshow` and `imsave` are given."""
    switch = pyplot.switch_backend
    vars(pyplot).update(dict.fromkeys(("show", "pause", "waitforbuttonpress"), _nothing), ginput=lambda *_, **__: [])
    vars(pyplot).update(switch_backend=lambda _: switch("agg"), imsave=_noting(log, pyplot.imsave, 1))
    pyplot.Axes.imshow = _noting(log, pyplot.Axes.imshow, 1)


def quiet_pillow(image: ModuleType, log: Log) -> None:
    """Keeps Pillow from opening a viewer, and notes the images that are shown or saved."""
    image.Image.show = _noting(log, _nothing, 0)
    image.Image.save = _noting(log, image.Image.save, 0)
