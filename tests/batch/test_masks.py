"""Masks and boxes as datasets come with them, and a map's scores against them."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

import camboard
from camboard import InputError
from camboard.batch.listing import FolderImages
from camboard.batch.masks import MaskedImages, matched_names
from camboard.util.progress import silent
from tests.helpers.batches import annotations_in, table_in
from tests.helpers.image_files import dicom
from tests.helpers.nets import RESNET, tiny

WIDTH, HEIGHT = 200, 100
INSIDE = np.zeros((HEIGHT, WIDTH), bool)
INSIDE[30:90, 20:100] = True


def coco(**shape):
    images = [{"id": 7, "file_name": "train\\a.jpg", "width": WIDTH, "height": HEIGHT}]
    content = {"images": images, "annotations": [{"image_id": 7, "bbox": [20, 30, 80, 60]} | shape]}
    return lambda folder: (folder / "instances.json").write_text(json.dumps(content))


def picture(values, name="a.png", palette=False):
    def write(folder):
        image = Image.fromarray(values)
        if palette:
            image.putpalette(list(range(256)) * 3)
        image.save(folder / name)

    return write


def text(name, content):
    return lambda folder: (folder / name).write_bytes(content.encode())


def labelme(kind, points):
    shapes = [{"label": "cat", "shape_type": kind, "points": points}]
    return text("a.json", json.dumps({"shapes": shapes, "imageWidth": WIDTH, "imageHeight": HEIGHT}))


def cvat(shape):
    image = f'<image name="a.jpg" width="{WIDTH}" height="{HEIGHT}">{shape}</image>'
    return text("annotations.xml", f"<annotations>{image}</annotations>")


def with_outline():
    values = INSIDE.astype(np.uint8) * 15
    values[:10] = 255
    return values


def shrunk(colours, **options):
    """As a PNG optimiser may write it: the object's colour comes first in the palette."""

    def write(folder):
        image = Image.fromarray((~INSIDE).astype(np.uint8))
        image.putpalette(colours)
        image.save(folder / "a.png", **options)

    return write


VOC = "<annotation><size><width>200</width><height>100</height></size><object><bndbox>{}</bndbox></object></annotation>"
FORMS = {
    "0 and 255": picture(INSIDE.astype(np.uint8) * 255),
    "0 and 1": picture(INSIDE.astype(np.uint8)),
    "one bit": picture(INSIDE),
    "16 bits": picture(INSIDE.astype(np.uint16) * 300),
    "JPEG": picture(INSIDE.astype(np.uint8) * 255, "a.jpg"),
    "colour": picture((INSIDE[..., None] * [128, 0, 0]).astype(np.uint8)),
    "cut-out": picture(np.dstack([np.full((HEIGHT, WIDTH, 3), 200), INSIDE * 255]).astype(np.uint8)),
    "VOC palette": picture(with_outline(), palette=True),
    "palette, white first": shrunk([255, 255, 255, 0, 0, 0]),
    "palette, cut-out": shrunk([200, 0, 0, 255, 255, 255], transparency=1),
    "probabilities": picture(np.where(INSIDE, 0.97, np.linspace(0, 0.1, WIDTH)).astype(np.float32), "a.tif"),
    "float classes": picture(INSIDE.astype(np.float32) * 2, "a.tif"),
    "trimap": picture(np.where(INSIDE, np.where(np.arange(WIDTH) < 25, 3, 1), 2).astype(np.uint8)),
    "VOC in gray": picture(with_outline()),
    "YOLO with a track's id": text("a.txt", "3 0.3 0.6 0.4 0.6 0.9 12"),
    "YOLO outline with confidence": text("a.txt", "0 0.1 0.3 0.5 0.3 0.5 0.9 0.1 0.9 0.8"),
    "YOLO pose": text("a.txt", "0 0.3 0.6 0.4 0.6 0.2 0.4 2 0.4 0.8 1"),
    "LabelMe rectangle": labelme("rectangle", [[100, 90], [20, 30]]),
    "LabelMe polygon": labelme("polygon", [[20, 30], [100, 30], [100, 90], [20, 90]]),
    "CVAT box": cvat('<box xtl="20" ytl="30" xbr="100" ybr="90"/>'),
    "CVAT turned box": cvat('<box xtl="30" ytl="20" xbr="90" ybr="100" rotation="90"/>'),
    "CVAT polygon": cvat('<polygon points="20,30;100,30;100,90;20,90"/>'),
    "CVAT mask": cvat('<mask rle="80, 4800" left="20" top="29" width="80" height="61"/>'),
    "YOLO": text("a.txt", "\ufeff3 0.3 0.6 0.4 0.6\r\n\r\n"),
    "YOLO with confidence": text("a.txt", "3 0.3 0.6 0.4 0.6 0.9"),
    "YOLO outline": text("a.txt", "0 0.1 0.3 0.5 0.3 0.5 0.9 0.1 0.9"),
    "VOC": text("a.xml", VOC.format("<ymax>90.0</ymax><xmin>20</xmin><ymin>30</ymin><xmax>100</xmax>")),
    "COCO box": coco(segmentation=[]),
    "COCO outline": coco(bbox=[0, 0, 1, 1], segmentation=[[20, 30, 100, 30, 100, 90, 20, 90]]),
    "COCO with an empty outline": coco(segmentation=[[], [20, 30, 100, 30, 100, 90, 20, 90]]),
    "COCO counts": coco(segmentation={"size": [HEIGHT, WIDTH], "counts": [2030, *[60, 40] * 79, 60, 10010]}),
    "COCO text": coco(
        segmentation={"size": [HEIGHT, WIDTH], "counts": "^o1l1X1" + "0" * 157 + "bg9"}
    ),  # from pycocotools
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_mask(form, tmp_path):
    FORMS[form](tmp_path)
    [read] = annotations_in(tmp_path).values()
    found = np.asarray(Image.fromarray(read().for_size((WIDTH, HEIGHT))).resize((WIDTH, HEIGHT)))
    assert (found != INSIDE).mean() < 0.005


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (text("a.txt", "0 20 30 100 90"), "four shares of the image"),
        (text("a.xml", "<annotation>"), "not a Pascal VOC file"),
        (text("a.png", "text"), "not a readable mask"),
        (picture(np.where(INSIDE, 9, 7).astype(np.uint8)), "background is not known"),
        (picture(np.where(INSIDE, 2, 1).astype(np.uint8)), "background is not known"),
        (text("a.txt", "0 0.3 0.6 0.4 0.6 0.2 0.4 0.4 0.8"), "could be poses as well as outlines"),
        (text("a.txt", "0 0.3 0.6 0.4 0.6 0.3 0.5 0.32 0.5 0.31 0.55"), "could be poses as well as outlines"),
        (text("a.txt", "0 0.91 0.3 0.6 0.4 0.6"), "If a confidence follows the class"),
        (picture(np.tile(np.arange(200, dtype=np.uint8), (100, 1))), "looks like a photo"),
        (coco(segmentation={"size": [10**6, 10**6], "counts": [10**12]}), "limit of 150 megapixels"),
    ],
)
def test_what_is_no_mask_is_refused_with_its_cause(write, cause, tmp_path):
    write(tmp_path)
    with pytest.raises(InputError, match=cause):
        [read() for read in annotations_in(tmp_path).values()]


def test_scores_equal_those_of_the_full_heatmap_and_follow_an_edited_mask(photo, tmp_path):
    images, masks, out = tmp_path / "images", tmp_path / "images/masks", tmp_path / "out"
    for folder in (images / "espresso", masks):
        folder.mkdir(parents=True)
    right = np.tile(np.arange(600) >= 300, (300, 1))
    for name, mask in {"cup": right, "cat": ~right, "turned": right.T, "bare": None}.items():
        photo.save(images / f"espresso/{name}.png")
        if mask is not None:
            Image.fromarray(mask).save(masks / f"{name}_mask.png")
    summary = camboard.run_batch(images, RESNET, out, layers="last", masks=masks)
    rows, heatmap = table_in(out).set_index("image"), camboard.compare(photo, RESNET, "last").cell().heatmap
    share = heatmap[right].sum() / heatmap.sum()
    scored = rows.dropna(subset="on_object")
    assert (len(rows), list(scored.index)) == (4, ["espresso/cat.png", "espresso/cup.png"])
    assert scored["on_object"].tolist() == pytest.approx([1 - share, share], abs=0.01)
    assert (scored["pointing"].tolist(), scored["object_area"].tolist()) == ([False, True], [0.5, 0.5])
    assert all(words in " ".join(summary.notices) for words in ("1 of the 4 images have no mask", "other proportions"))
    assert "1 of 2 right answers" in (out / "report.html").read_text()
    Image.fromarray(right).save(masks / "cat_mask.png")
    assert camboard.run_batch(images, RESNET, out, layers="last", masks=masks).resumed == 3
    assert table_in(out)["pointing"].dropna().all()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    Image.fromarray(right).save(elsewhere / "dog.png")
    with pytest.raises(InputError, match="No image has a mask"):
        camboard.run_batch(images / "espresso", RESNET, tmp_path / "other", masks=elsewhere)


def test_a_mask_is_stretched_with_an_image_whose_pixels_are_not_square(photo, tmp_path):
    images, masks, out = (tmp_path / name for name in ("images", "masks", "out"))
    images.mkdir(), masks.mkdir()
    values = np.asarray(photo.convert("L").resize((WIDTH, HEIGHT)))
    for name, mask in {"stored": INSIDE, "shown": INSIDE.repeat(3, 0), "turned": INSIDE.T}.items():
        (images / f"{name}.dcm").write_bytes(dicom(values, PixelSpacing=[3, 1]))
        Image.fromarray(mask).save(masks / f"{name}.png")
    camboard.run_batch(images, [tiny()], out, layers="last", masks=masks)
    areas = table_in(out).set_index("image")["object_area"].dropna().to_dict()
    assert areas == pytest.approx({"stored.dcm": INSIDE.mean(), "shown.dcm": INSIDE.mean()}, abs=0.005)


def test_a_data_file_settles_whether_lines_are_poses(tmp_path):
    text("a.txt", "0 0.3 0.6 0.4 0.6 0.2 0.4 0.4 0.8")(tmp_path)
    text("data.yaml", "kpt_shape: [2, 2]")(tmp_path)
    assert annotations_in(tmp_path)["a.txt"]().values.mean() == pytest.approx(INSIDE.mean(), abs=0.005)


@pytest.mark.parametrize("beside", [None, "a.csv", "a.json"])
@pytest.mark.parametrize("is_a_copy", [False, True])
def test_a_photo_is_never_its_own_mask(beside, is_a_copy, tmp_path):
    images, masks = tmp_path / "images", tmp_path / ("copy" if is_a_copy else "images")
    for folder in {images, masks}:
        folder.mkdir()
        picture(INSIDE.astype(np.uint8) * 255)(folder)  # such as a digit, which looks just like a mask
    if beside:
        (masks / beside).write_text("{}")
    with pytest.raises(InputError, match=r"No image has a mask|holds no mask"):
        camboard.run_batch(images, [tiny()], tmp_path / "out", masks=masks)


def test_each_split_has_its_own_coco_file_and_some_images_have_no_object(photo, tmp_path):
    for split, width in (("train", 40), ("valid", 80)):
        (folder := tmp_path / "export" / split).mkdir(parents=True)
        for name in "ab":
            photo.resize((WIDTH, HEIGHT)).save(folder / f"{name}.jpg")
        images = [{"id": 7, "file_name": "a.jpg", "width": WIDTH, "height": HEIGHT}]
        content = {"images": images, "annotations": [{"image_id": 7, "bbox": [0, 0, width, HEIGHT]}]}
        (folder / "_annotations.coco.json").write_text(json.dumps(content))
    camboard.run_batch(tmp_path / "export", [tiny()], tmp_path / "out", layers="last", masks=tmp_path / "export")
    areas = table_in(tmp_path / "out").set_index("image")["object_area"].dropna().to_dict()
    assert areas == pytest.approx({"train/a.jpg": 0.2, "valid/a.jpg": 0.4}, abs=0.005)
    assert "as read from the annotations" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("is_voc", [False, True])
def test_a_mask_of_a_photo_that_is_stored_upside_down_is_not_guessed(photo, tmp_path, is_voc):
    box = "<object><bndbox><xmin>2</xmin><ymin>3</ymin><xmax>10</xmax><ymax>9</ymax></bndbox></object>"
    voc = f"<annotation><size><width>20</width><height>10</height></size>{box}</annotation>"
    images, masks = tmp_path / "images", tmp_path / "masks"
    images.mkdir(), masks.mkdir()
    for name, orientation in (("a", 1), ("b", 3)):
        (exif := Image.Exif())[274] = orientation
        photo.save(images / f"{name}.jpg", exif=exif)
        (text(f"{name}.xml", voc) if is_voc else picture(INSIDE, f"{name}.png"))(masks)
    summary = camboard.run_batch(images, [tiny()], tmp_path / "out", layers="last", masks=masks)
    assert table_in(tmp_path / "out")["on_object"].notna().tolist() == [True, False]
    assert "stored turned or mirrored" in " ".join(summary.notices)


def test_thousands_of_namesakes_are_matched_by_their_folders():
    pairs = {f"case{at}/image.png": f"masks/case{at}/image.png" for at in range(5000)}
    assert matched_names(pairs, list(pairs.values())) == pairs


def test_a_mask_in_another_classs_folder_is_not_used():
    assert matched_names(["eight/1.png", "nine/3.png"], ["eight/1.png", "eight/3.png"]) == {
        "eight/1.png": "eight/1.png"
    }


def test_masks_beside_their_photo_count_together_and_are_no_photos(photo, tmp_path):
    (images := tmp_path / "images").mkdir()
    photo.resize((WIDTH, HEIGHT)).save(images / "a (1).png")
    picture(INSIDE, "a (1)_mask.png")(images)
    picture(INSIDE[:, ::-1], "a (1)_mask_1.png")(images)
    assert camboard.run_batch(images, [tiny()], tmp_path / "plain", layers="last").images == 1
    summary = camboard.run_batch(images, [tiny()], tmp_path / "out", layers="last", masks=images)
    assert summary.to_dataframe()["object_area"].tolist() == pytest.approx([2 * INSIDE.mean()], abs=0.01)
    assert not summary.skipped


def test_photos_in_a_class_called_mask_stay_photos(photo, tmp_path):
    for at, label in enumerate(("mask", "no_mask")):
        (folder := tmp_path / "faces" / label).mkdir(parents=True)
        photo.rotate(at).resize((WIDTH, HEIGHT)).save(folder / "a.png")
        FORMS["LabelMe polygon"](folder)
    rows = camboard.run_batch(
        folder.parent, [tiny()], tmp_path / "out", layers="last", masks=folder.parent
    ).to_dataframe()
    assert rows.dropna(subset="object_area")["label"].tolist() == ["mask", "no_mask"]


def test_a_pose_with_one_keypoint_is_its_box(tmp_path):
    text("a.txt", "0 0.3 0.6 0.4 0.6 0.2 0.4 2")(tmp_path)
    assert annotations_in(tmp_path)["a.txt"]().values.mean() == pytest.approx(INSIDE.mean(), abs=0.005)


def test_a_smaller_jpeg_of_a_dark_photo_is_no_mask_but_a_true_one_is(tmp_path):
    images, masks = tmp_path / "images", tmp_path / "masks"
    images.mkdir(), masks.mkdir()
    scan = Image.fromarray(np.uint8(INSIDE[..., None] * (200, 180, 150)))
    for name, mask in (("a", scan), ("b", Image.fromarray(INSIDE).convert("RGB"))):
        scan.save(images / f"{name}.png")
        mask.reduce(2).save(masks / f"{name}.jpg")
    summary = camboard.run_batch(images, [tiny()], tmp_path / "out", layers="last", masks=masks)
    assert table_in(tmp_path / "out")["object_area"].notna().tolist() == [False, True]
    assert "only copies of their photos" in " ".join(summary.notices)


def test_a_trackers_lines_are_boxes_also_if_some_lack_their_id(tmp_path):
    for at, ending in enumerate(["", " 1", " 7"]):
        text(f"{at}.txt", f"0 0.3 0.6 0.4 0.6 0.91{ending}")(tmp_path)
    assert [read().values.mean() for read in annotations_in(tmp_path).values()] == pytest.approx(
        [INSIDE.mean()] * 3, abs=0.005
    )


def test_copies_with_a_palette_or_16_bits_are_no_masks_and_one_of_faint_spots_is(photo, tmp_path):
    images, masks = tmp_path / "images", tmp_path / "masks"
    images.mkdir(), masks.mkdir()
    gray, spots = ImageOps.autocontrast(photo.convert("L"), 1), np.zeros((HEIGHT, WIDTH), np.uint8)
    spots[20::40, 20::40] = 1
    deep = Image.fromarray(np.asarray(gray, np.uint16) * 257)
    true = Image.fromarray(spots * 255).convert("RGB")
    for name, image, mask in (
        ("a", photo, photo.quantize()),
        ("b", gray, deep),
        ("c", Image.fromarray(spots * 150), true),
    ):
        image.save(images / f"{name}.png")
        mask.save(masks / f"{name}.png")
    masked = MaskedImages(FolderImages(images), masks)
    assert [item.mask is not None for item in masked.read(masked.scan(None, silent).stamps, {})] == [False, False, True]


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (picture(np.where(INSIDE, 0, 255).astype(np.uint8)), "nearly all of the images' edges"),
        (picture(np.where(INSIDE[..., None], [255, 0, 0], 255).astype(np.uint8)), "nearly all of the images' edges"),
        (picture(INSIDE.astype(np.uint8), "a.jpg"), "there is no object"),
        (text("a.txt", "0 0.1 0.3 0.5 0.9"), "not its corners"),
    ],
)
def test_masks_that_cannot_be_meant_as_they_are_read_are_refused(tmp_path, write, cause):
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
    Image.new("RGB", (WIDTH, HEIGHT), "blue").save(tmp_path / "images/a.jpg")
    write(tmp_path / "masks")
    with pytest.raises(InputError, match=cause):
        MaskedImages(FolderImages(tmp_path / "images"), tmp_path / "masks").scan(None, silent)


def test_a_copy_of_the_photo_in_a_small_palette_is_no_mask(tmp_path, photo):
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
    (framed := ImageOps.expand(photo, 20)).save(tmp_path / "images/a.jpg")
    framed.quantize(32).save(tmp_path / "masks/a.png")
    (images := MaskedImages(FolderImages(tmp_path / "images"), tmp_path / "masks")).scan(None, silent)
    [item] = images.read(["a.jpg"], {})
    assert (item.mask, "only copies" in item.mask_doubt) == (None, True)
