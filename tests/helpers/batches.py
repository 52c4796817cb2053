"""Folders of images, and the tables that a batch makes of them."""

import numpy as np
import pandas as pd


def fill(folder, photo, count):
    for at in range(count):
        path = folder / ("Egyptian_cat", "espresso")[at % 2] / f"{at:03} 猫.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        photo.crop((300 * (at % 2), at, 300 * (at % 2) + 300 - at, 300)).resize((96, 96)).save(path)
    return folder


def table_in(out):
    return pd.read_parquet(out / "table.parquet")


def assert_same_tables(first, second):
    pd.testing.assert_frame_equal(first.drop(columns="map"), second.drop(columns="map"), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(np.stack(first["map"].dropna()), np.stack(second["map"].dropna()), atol=1e-4)
