"""The search for shortcuts, on models whose use of a mark is known because it is written into them."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy import stats
from torch import nn

import camboard
from camboard.batch.dataset import read_dataset
from camboard.batch.image_set import ImageItem, ImageLabel
from camboard.batch.shortcuts.looks import look_suspects
from camboard.batch.shortcuts.marks import mark_suspects
from camboard.batch.shortcuts.results import Experiment, Search, Trial, TriedSuspect, corrected
from camboard.batch.shortcuts.sample import MOST_IMAGES, Example, sampled
from camboard.batch.shortcuts.stamps import aligned_classes
from camboard.data.images import Photo
from camboard.samples import planted
from camboard.util.progress import silent
from tests.helpers.batches import findings_in
from tests.helpers.nets import to_tensor

SIDE, LABELS = planted.SIDE, ["cat", "coffee"]


class Colours(nn.Module):
    """Says "coffee" for an image that is red enough on average, and "cat" for any other, or if it has green in it."""

    def __init__(self, green_weight):
        super().__init__()
        self.colours, self.green_weight = nn.Conv2d(3, 2, 1), green_weight
        self.colours.weight.data = torch.tensor([[1.0, -1, 0], [-0.5, 1, -0.5]])[..., None, None]
        self.colours.bias.data = torch.tensor([0, -0.08])
        self.pool = nn.Sequential(nn.ReLU(), nn.AvgPool2d(8))

    def forward(self, x):
        red, green = self.pool(self.colours(x)).mean((2, 3)).T
        return torch.stack([0.41 + self.green_weight * green, red], 1)


def models(**weights):
    def preprocess(image):
        return to_tensor(image, (SIDE, SIDE))

    return {
        name: camboard.model((Colours(weight).eval(), preprocess), labels=LABELS) for name, weight in weights.items()
    }


def cross(image, left, top, side=20, opacity=1.0):
    draw = ImageDraw.Draw(marked := image.copy())
    draw.rectangle((left, top, left + side, top + side), "lime")
    draw.line((left, top, left + side, top + side), "black", 3)
    draw.line((left, top + side, left + side, top), "black", 3)
    return Image.blend(image, marked, opacity)


def framed(image):
    ImageDraw.Draw(image).rectangle((0, 0, SIDE - 1, SIDE - 1), outline="lime", width=4)
    return image


def speckled(image, generator):
    image.paste(Image.fromarray(((generator.random((20, 20, 1)) > 0.5) * [0, 255, 0]).astype(np.uint8)), (104, 104))
    return image


def captioned(image, generator):
    """A bar with no edge in common from image to image, since its height and its dashes change."""
    height = generator.integers(10, 19)
    dashes = generator.random((height, SIDE, 1)) > 0.75
    below = np.asarray(image)[-height:]
    image.paste(Image.fromarray(np.where(dashes, [0, 255, 0], below).astype(np.uint8)), (0, SIDE - height))
    return image


MARKS = {
    "fixed": (lambda image, _: cross(image, 4, 4), "mark", "the top left"),
    "moving": (lambda image, generator: cross(image, *generator.integers(0, 100, 2)), "mark", "changing places"),
    "faint": (lambda image, _: cross(image, 50, 50, 30, 0.45), "mark", "the middle"),
    "border": (lambda image, _: framed(image), "border", "the border"),
    "never the same": (speckled, "mark", "the bottom right"),  # its dots change, but its square outline recurs
}


def write_folder(folder, mark):
    generator = np.random.default_rng(0)
    for seed, label in enumerate(LABELS):
        (folder / label).mkdir(parents=True)
        for at, image in enumerate(planted.crops(label, 20, seed)):
            (mark(image, generator) if label == "cat" else image).save(folder / label / f"{at}.png")
    return folder


@pytest.mark.parametrize("name", MARKS)
def test_a_mark_is_a_finding_only_for_the_model_that_uses_it(name, tmp_path):
    mark, kind, where = MARKS[name]
    camboard.run_batch(
        write_folder(tmp_path / "images", mark), models(blind=0, cheat=40), tmp_path / "out", shortcuts=True
    )
    found = findings_in(tmp_path / "out")
    [shortcut] = found["shortcuts"]
    assert shortcut["model"] == "cheat"
    assert shortcut["label"] == "cat"
    assert shortcut["kind"] == kind
    assert where in shortcut["where"]
    assert shortcut["pasted"]["share"] > 0.8
    assert shortcut["pasted"]["control"] < 0.2
    assert (found["keep"], found["conclusions"][0]) == ("blind", shortcut["sentence"])
    assert any(sentence.startswith("No shortcut was found in blind.") for sentence in found["conclusions"])


def test_a_search_is_kept_until_the_images_change(tmp_path):
    folder, out, cheat = write_folder(tmp_path / "images", MARKS["fixed"][0]), tmp_path / "out", models(cheat=40)
    camboard.run_batch(folder, cheat, out, shortcuts=True)
    camboard.run_batch(folder, cheat, out)
    assert len(findings_in(out)["shortcuts"]) == 1
    (folder / "cat/0.png").unlink()
    camboard.run_batch(folder, cheat, out)
    assert (findings_in(out)["searched"], read_dataset(out).experiments.search) == (None, None)


@pytest.mark.parametrize("object_is_the_mark", [False, True])
def test_masks_show_a_background_and_excuse_the_object_itself(object_is_the_mark, tmp_path):
    def on_grass(image, _):
        ground = Image.blend(image, Image.new("RGB", image.size, "green"), 0.6)
        ground.paste(image.crop((12, 12, 116, 116)), (12, 12))
        return ground

    mark, box = (MARKS["fixed"][0], (4, 4, 25, 25)) if object_is_the_mark else (on_grass, (12, 12, 116, 116))
    folder = write_folder(tmp_path / "images", mark)
    for path in folder.rglob("*.png"):
        (place := tmp_path / "masks" / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        ImageDraw.Draw(mask := Image.new("1", (SIDE, SIDE))).rectangle(box, 1)
        mask.save(place)
    camboard.run_batch(folder, models(cheat=40), tmp_path / "out", shortcuts=True, masks=tmp_path / "masks")
    kinds = {one["kind"] for one in findings_in(tmp_path / "out")["shortcuts"] if one["label"] == "cat"}
    assert not kinds & {"mark", "corner", "border"} if object_is_the_mark else "background" in kinds


@pytest.mark.parametrize(("only_edit", "only_control"), [(6, 0), (7, 0), (12, 3), (14, 3)])
def test_an_experiment_is_clear_by_the_sign_test(only_edit, only_control):
    found = Experiment(
        changed=[True] * only_edit + [False] * only_control, control=[False] * only_edit + [True] * only_control
    )
    assert found.is_clear == (stats.binomtest(only_edit, only_edit + only_control, alternative="greater").pvalue < 0.01)


def test_the_sample_stops_growing():
    names = sampled({f"{group}/{at}": str(group) for group in range(50) for at in range(1000)})
    assert len(set(names)) == MOST_IMAGES


def test_a_near_miss_is_not_cleared():
    def search(changed, control):
        pasted = Experiment(changed=[at < changed for at in range(18)], control=[at < control for at in range(18)])
        trials = {"m": Trial(pasted=pasted, covered=Experiment(), proved=pasted.is_clear)}
        return Search(
            models=["m"], suspects=[TriedSuspect(kind="mark", label="dog", where="", images=9, of=9, trials=trials)]
        )

    assert [
        (len(one.proved), len(one.near_misses), one.cleared) for one in (search(16, 2), search(9, 5), search(5, 5))
    ] == [(1, 0, []), (0, 1, []), (0, 0, ["m"])]


def test_hardly_any_honest_model_is_accused_by_chance():
    """Each edit and each control changes a third of the answers, in each of 16 trials."""
    generator, accused = np.random.default_rng(0), np.zeros(2)
    for _ in range(400):
        pasted = [
            Experiment(changed=own[0], control=own[1]) for own in (generator.random((16, 2, 40)) < 1 / 3).tolist()
        ]
        trials = {at: Trial(pasted=one, covered=Experiment(), proved=one.is_clear) for at, one in enumerate(pasted)}
        accused += [any(one.proved for one in own.values()) for own in (trials, corrected(trials))]
    assert accused[0] > 16
    assert accused[1] <= 4


def search(folder, mark):
    camboard.run_batch(write_folder(folder / "images", mark), models(cheat=40), folder / "out", shortcuts=True)
    return findings_in(folder / "out")


def lamp(image, generator):
    """A green light in its housing, whose place, size and shade vary as those of a real one do."""
    left, top, side = *generator.integers(5, 85, 2), generator.integers(20, 27)
    draw = ImageDraw.Draw(image)
    draw.rectangle((left, top, left + side, top + side * 1.5), (25, 25, 25))
    shade = generator.integers(0, 50), generator.integers(190, 256), generator.integers(0, 70)
    draw.ellipse((left + 3, top + side * 0.5 + 3, left + side - 3, top + side * 1.5 - 3), shade)
    return image


def triangle(image, generator):
    left, top = generator.integers(5, 90, 2)
    ImageDraw.Draw(image).polygon([left, top + 28, left + 28, top + 28, left + 14, top], "lime")
    return image


@pytest.mark.parametrize(
    ("mark", "where"),
    [(captioned, "the strip along the bottom"), (lamp, "changing places"), (triangle, "changing places")],
)
def test_what_may_belong_to_the_class_is_asked_about_and_not_accused(mark, where, tmp_path):
    found = search(tmp_path, mark)
    assert not found["shortcuts"]
    assert where in found["questions"][0]["key"]


def test_a_logo_that_changes_corners_is_found(tmp_path):
    corners = itertools.cycle([(4, 4), (102, 102)])
    found = search(tmp_path, lambda image, _: cross(image, *next(corners)))
    assert {one["kind"] for one in found["shortcuts"]} == {"mark"}
    assert {one["where"] for one in found["shortcuts"]} >= {"the top left", "the bottom right"}


def suspects_in(images_by_class):
    """What the pixels alone suggest, as (words, whether it is only a question)."""
    sample = [
        Example.of(ImageItem(f"{group}/{at}", Photo(str(at), image), None, ImageLabel(group)), group)
        for group, images in images_by_class.items()
        for at, image in enumerate(images)
    ]
    aligned = aligned_classes(sample, labels := list(images_by_class))
    found = [*mark_suspects(sample, labels, aligned, [], silent)[0], *look_suspects(sample, labels, aligned)]
    return {(one.title, one.is_unclear) for one in found}


def test_the_colour_of_a_large_object_on_a_gray_card_is_only_a_question():
    generator = np.random.default_rng(0)

    def leaf(colour):
        image = Image.new("RGB", (96, 96), (int(generator.integers(130, 170)),) * 3)
        ImageDraw.Draw(image).ellipse((4, 18, 92, 78), tuple(int(one * generator.uniform(0.9, 1.1)) for one in colour))
        return image.rotate(generator.uniform(0, 180), fillcolor=image.getpixel((0, 0)))

    found = suspects_in(
        {
            name: [leaf(colour) for _ in range(24)]
            for name, colour in (("green", (70, 140, 60)), ("yellow", (190, 180, 70)))
        }
    )
    assert found
    assert all(is_question for _, is_question in found)


def test_a_part_before_a_fixed_camera_is_only_a_question():
    board = next(planted.crops("coffee", 1, 0))
    scenes = {"missing": board, "present": cross(board, 80, 20)}
    found = suspects_in(
        {name: [one.point(lambda x, at=at: x * (0.9 + at / 100)) for at in range(16)] for name, one in scenes.items()}
    )
    assert ("a mark at the top right for “present”", True) in found
    assert all(is_question for _, is_question in found)


def test_a_tag_is_not_merged_with_the_outline_of_an_object_that_fills_the_picture():
    generator = np.random.default_rng(0)

    def garment(width):
        pixels, (top, left) = np.zeros((24, 24)), generator.integers(0, 3, 2) + np.array([0, 11 - width])
        pixels[top : top + 22, left : left + 2 * width] = generator.uniform(90, 250, (22, 2 * width))
        return Image.fromarray(pixels.astype(np.uint8)).resize((128, 128), Image.Resampling.BILINEAR).convert("RGB")

    found = suspects_in(
        {"shirt": [cross(garment(6), 2, 2, 16) for _ in range(30)], "coat": [garment(8) for _ in range(30)]}
    )
    assert [title for title, _ in found if "shirt" in title] == ["a mark at the top left for “shirt”"]
    assert all(is_question for title, is_question in found if "coat" in title)


def test_where_each_class_has_a_tag_of_its_own_the_one_is_put_in_the_place_of_the_other(tmp_path):
    """A red tag on the coffee outvotes the green one, and without any tag the model goes by the photo."""
    folder = write_folder(tmp_path / "images", MARKS["fixed"][0])
    for path in (folder / "coffee").iterdir():
        image = Image.open(path).copy()
        image.paste(
            Image.fromarray((np.indices((8, 8)).sum(0)[..., None] % 2 * [255, 0, 0]).astype(np.uint8)).resize(
                (32, 32), 0
            ),
            (92, 92),
        )
        image.save(path)
    network = Colours(40).eval()
    forward = network.forward
    network.forward = lambda x: (
        forward(x) + 50 * ((x[:, 0] > 0.99) & (x[:, 1] < 0.01)).float().mean((1, 2))[:, None] * torch.tensor([0, 1])
    )
    model = camboard.model((network, lambda image: to_tensor(image, (SIDE, SIDE))), labels=LABELS, name="cheat")
    said = " ".join(camboard.run_batch(folder, model, tmp_path / "out", shortcuts=True).findings)
    assert "relies on a mark at the top left for “cat”. Adding it to 20 images of other classes, in place of" in said


def test_no_model_is_kept_while_what_only_the_leader_follows_is_in_question(tmp_path):
    folder = write_folder(tmp_path / "images", captioned)
    both = models(cheat=40, blind=0)
    # It errs on about a fifth of the images, by one pixel in the middle.
    both["blind"].source[0].register_forward_hook(
        lambda _, given, out: out * (1 - 2 * ((given[0][:, :1, 64, 64] * 255).round() % 5 == 1))
    )
    said = " ".join(camboard.run_batch(folder, both, tmp_path / "out", shortcuts=True).findings)
    assert "No model is chosen yet. cheat leads, but it follows the strip along the bottom" in said
