"""Resolving a target against a prediction."""

import numpy as np

from camboard.data.geometry import Frame
from camboard.data.prediction import Prediction
from camboard.data.targets import FoundObject


def test_a_poor_outline_of_an_object_outside_the_region_is_no_box():
    boxes = np.array([[0, 0, 0.6, 1, 1, 0.99], [0.1, 0, 0.95, 1, 1, 0.01]], np.float32)
    prediction = Prediction(np.array([4.6, -4.6]), False, "detection", boxes)
    assert FoundObject(1, Frame(0.5, 0, 1, 1)).resolved(prediction).missing
