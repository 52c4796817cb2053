"""Preprocessing that is given in words."""

import numpy as np
import pytest

import camboard
from camboard import InputError
from camboard.data.preprocessing import Preprocessing
from tests.helpers.nets import assert_close, tiny


@pytest.mark.parametrize("text", ["bgr,unit", "unit,bgr"])
def test_the_order_of_preprocessing_words_does_not_matter(photo, text):
    square = photo.resize((224, 224))
    assert_close(Preprocessing().overridden(text)(square), np.asarray(square).transpose(2, 0, 1)[::-1] / 255)
    with pytest.raises(InputError, match="one scaling"):
        camboard.model(tiny(), preprocess=f"{text},imagenet")
