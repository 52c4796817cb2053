"""An image's split and class, from its folders or from a CSV file."""

import pytest

from camboard import InputError
from camboard.batch.metadata import read_metadata
from camboard.batch.splits import held_out, places_of

IMAGES = ["train/cat/1.jpg", "train/dog/2.jpg"]


@pytest.mark.parametrize(
    ("folders", "split", "label"),
    [
        (["Valid/cat", "TRAIN/cat"], "Valid", "cat"),
        (["test/images", "test/labels", "train/images"], "test", None),
        (["images/val2017", "images/train2017", "labels/val2017"], "val2017", None),
        (["seg_test/seg_test/sea", "seg_train/seg_train/sea"], "seg_test", "sea"),
        (["cat/test", "cat/train"], "test", "cat"),
        (["mine/cat", "train/cat", "train/dog"], "mine", "cat"),
        (["test_tube", "bullet_train", *"abcdefgh"], None, "test_tube"),
        (["val_red_fox", "train_red_fox", "val_cat", "train_cat"], "val", "red_fox"),
        (["testA", "testB", "trainA", "trainB"], "test", "A"),
        (["val_images", "val_masks", "train_images", "train_masks"], "val", None),
        (["test_easy", "test_hard", "train"], "test_easy", None),
        (["train", "car"], None, "train"),
        (["valid", "invalid"], None, "valid"),
        (["pets/cat", "pets/dog"], None, "pets/cat"),
    ],
)
def test_a_folder_is_a_split_or_a_class(folders, split, label):
    assert places_of(f"{one}/1.jpg" for one in folders)[f"{folders[0]}/1.jpg"][:2] == (split, label)


def test_a_splits_masks_are_no_photos():
    places = places_of(f"{one}/1.png" for one in ("train", "train_masks", "test"))
    assert [name for name, place in places.items() if place.is_annotation] == ["train_masks/1.png"]


def test_the_test_split_is_preferred_and_a_training_one_is_never_held_out():
    assert [held_out(one) for one in (["train", "val", "Test"], ["train", "val"], ["train"])] == ["Test", "val", None]


@pytest.mark.parametrize(
    "content",
    [
        b"image,label\ntrain/cat/1.jpg,a\ntrain/dog/2.jpg,b\n",
        b"\xef\xbb\xbfLABEL;file_name\r\na;1.jpg\r\nb;2.jpg\r\n;\r\n",
        b",id,label\n0,1,a\n1,2,b\n",
        b",id,label\n1,2,b\n2,1,a\n",
        b"path, label\nC:\\data\\train\\cat\\1.JPG, a\nC:\\data\\train\\dog\\2.JPG, b",
        "image\tlabel\n1.jpg\ta\n2.jpg\tb\n".encode("utf-16"),
    ],
)
def test_metadata_is_read_as_people_save_it(content, tmp_path):
    (file := tmp_path / "metadata.csv").write_bytes(content)
    assert read_metadata(file, IMAGES) == {IMAGES[0]: {"label": "a"}, IMAGES[1]: {"label": "b"}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("image,label\nother.jpg,a", "No column of metadata.csv names the images"),
        ("image,label\n1.jpg,a\n1.jpg,b", "several labels"),
        ("a,b,label\n1,2,x\n2,1,y", "Both a and b could name the images"),
        ("image,label", "a line for each image"),
        ("image,label\n1.jpg,a,b", "more values than there are columns"),
    ],
)
def test_metadata_that_cannot_be_used_is_refused_with_its_cause(content, cause, tmp_path):
    (file := tmp_path / "metadata.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_metadata(file, IMAGES)


def test_a_column_of_splits_tells_namesakes_apart_and_decimal_commas_are_points(tmp_path):
    (file := tmp_path / "metadata.csv").write_text(
        "My study;;\nid;label;data set\n0;1.003,5;train\n0;-1,25;test\n7;1;test"
    )
    assert read_metadata(file, ["train/0.png", "test/0.png"], notices := []) == {
        "train/0.png": {"label": "1003.5", "split": "train"},
        "test/0.png": {"label": "-1.25", "split": "test"},
    }
    assert notices == ["1 of the rows of metadata.csv name no image here, or several: 7."]


@pytest.mark.parametrize("flag", ["is_valid False True", "is_valid 0.0 1.0", "Valid no yes", "isVal 0 1"])
def test_a_flag_is_a_split(tmp_path, flag):
    (file := tmp_path / "metadata.csv").write_text("name,{}\n1.jpg,{}\n2.jpg,{}".format(*flag.split()))
    assert list(read_metadata(file, IMAGES).values()) == [{"split": "train"}, {"split": "val"}]


def test_a_training_folder_keeps_the_rows_that_the_file_holds_out(tmp_path):
    (file := tmp_path / "metadata.csv").write_text("name,split\n1.jpg,test\n1.jpg,train\n2.jpg,val")
    found = read_metadata(file, ["1.jpg", "2.jpg"], folder=tmp_path / "train_images")
    assert found == {"1.jpg": {"split": "train"}, "2.jpg": {"split": "val"}}
