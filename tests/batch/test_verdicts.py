"""Which model to keep, on folders and models whose truth is planted."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest
from torchvision.transforms import CenterCrop, Compose, ToTensor

import camboard
from camboard.batch.dataset import narrowed, read_dataset
from camboard.report.sections.dataset import dataset_section
from camboard.report.style import Style
from tests.helpers.batches import findings_in, plant, reader

PETS = ["cat", "dog"]
LAYOUTS = [
    ("{label}", None),
    ("{split}/{label}", ("train", "val")),
    ("pets/{split}/images/{label}", ("Train", "TEST")),
    ("{label}/{split}", ("training", "validation")),
    ("{split}/{label}", ("train_dir", "ValData")),
]
FAULTS = [None, None, None, "misspelt", "reordered", "unnamed"]


def run(tmp_path, answers, models, **options):
    camboard.run_batch(plant(tmp_path / "images", answers), models, tmp_path / "out", layers="last", **options)
    found = findings_in(tmp_path / "out")
    return found, " ".join(found["conclusions"])


def pets(folder, count, *rules):
    """So many images of each pet. Each rule says of an image's number whether that model is right on it."""
    return {
        f"{folder}{name}/{at}.png": [truth if is_right(at) else 1 - truth for is_right in rules]
        for truth, name in enumerate(PETS)
        for at in range(count)
    }


def always(at):
    return True


def half(at):
    return at % 2


def pair(labels=PETS):
    return [reader("a", 0, labels), reader("b", 1, PETS)]


@pytest.mark.parametrize("seed", range(30))
def test_a_kept_model_is_the_best_on_the_held_out_images_and_a_clear_one_is_kept(seed, tmp_path):
    generator = np.random.default_rng(seed)
    (layout, splits), fault = LAYOUTS[seed % 5], FAULTS[seed % 6]
    labels = ["ant", "bee", "cow", "doe"][: generator.integers(2, 5)]
    skills = generator.permutation([0.97, generator.uniform(0.5, 0.95), 0.55])[: generator.integers(2, 4)]
    answers, right = {}, []
    for split in splits or [None]:
        is_held_out = not splits or split == splits[1]
        for truth, label in enumerate(labels):
            for at in range(generator.integers(10, 20) if is_held_out else 4):
                # On the training images the order is the other way round.
                is_right = generator.random(len(skills)) < (skills if is_held_out else 1.5 - skills)
                others = (truth + generator.integers(1, len(labels), len(skills))) % len(labels)
                answers[f"{layout.format(split=split, label=label)}/{at}.png"] = np.where(is_right, truth, others)
                right += [is_right] if is_held_out else []
    right, names = np.array(right), ["a", "b", "c"][: len(skills)]
    best = int(right.sum(0).argmax())
    faulty = {
        "misspelt": [*labels[:-1], "other"],
        "reordered": np.roll(labels, 1).tolist(),
        "unnamed": [""] * len(labels),
    }
    models = [reader(name, at, faulty.get(fault, labels) if at == best else labels) for at, name in enumerate(names)]
    found, said = run(tmp_path, answers, models)
    assert found["split"] == (splits and splits[1])
    if fault:
        assert found["keep"] is None
        assert f"since {names[best]} could not be scored" in said
        return
    for at, name in enumerate(names):
        assert sum(one["count"] for one in found["confusions"] if one["model"] == name) == (~right[:, at]).sum()
        assert f"{name} is right on {'all' if right[:, at].all() else f'{right[:, at].mean():.0%}'} of the" in said
    wins = [((right[:, best] > own).sum(), (right[:, best] != own).sum()) for own in np.delete(right, best, 1).T]
    chance = max(binomtest(won, max(1, differing)).pvalue for won, differing in wins)  # McNemar's exact test
    assert found["keep"] in ([names[best]] if chance < 0.01 else [None] if chance > 0.15 else [names[best], None])


def test_a_verdict_names_its_split_and_the_search_that_has_not_run(tmp_path):
    answers = pets("train/", 20, always, half) | pets("valid/", 10, lambda at: False, always)
    found, said = run(tmp_path, answers, pair())
    assert found["keep"] == "b"
    assert "On the held-out images in “valid”, b is the one to keep. That presumes the right order" in said
    assert "No search for shortcuts has run" in said
    assert run(tmp_path, answers, pair(), split="TRAIN")[0]["keep"] == "a"
    with pytest.raises(camboard.InputError, match=r"no split 'test'\. They are train and valid"):
        run(tmp_path, answers, pair(), split="test")


def test_a_filter_to_one_class_does_not_change_the_verdict(tmp_path):
    run(tmp_path, pets("", 16, always, half), pair())
    dataset = read_dataset(tmp_path / "out")
    whole, cats = (dataset_section(dataset, narrowed(dataset.view(), own, False), Style()) for own in ([], ["cat"]))
    assert cats.findings == whole.findings
    assert "a is the one to keep" in cats.summary


def test_unlabelled_test_images_leave_the_verdict_to_the_validation_ones(tmp_path):
    answers = pets("val/", 16, always, half) | {f"test/unknown/{at}.png": [0, 0] for at in range(4)}
    found, _ = run(tmp_path, answers, pair())
    assert (found["split"], found["keep"]) == ("val", "a")


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        (pets("train/", 16, always, half), "The images in “train” are for training"),
        (pets("train/", 4, half, half) | pets("mine/", 16, always, half), "which of the splits “mine” and “train”"),
        (pets("train/", 4, half, half) | pets("train_more/", 16, always, half), "are for training"),
        (
            {f"cat/{at}.png": [1, at < 6] for at in range(40)} | {f"dog/{at}.png": [at > 0, 1] for at in range(6)},
            "with its labels in another order",
        ),
        ({f"cat/{at}.png": [0, at % 2] for at in range(30)}, "All the images are of “cat”"),
        (pets("", 10, always, lambda at: at), "These images cannot tell the models apart"),
        (
            {f"cat/{at}.png": [0, at % 3 == 0] for at in range(60)} | {f"dog/{at}.png": [0, 1] for at in range(4)},
            "averaged over the classes b is right more often",
        ),
    ],
)
def test_no_model_is_kept_where_the_images_cannot_say(answers, reason, tmp_path):
    found, said = run(tmp_path, {name: list(map(int, own)) for name, own in answers.items()}, pair())
    assert found["keep"] is None
    assert reason in said


def test_no_model_is_kept_if_many_images_are_left_out_or_are_training_images(tmp_path):
    images = plant(tmp_path / "images", pets("val/", 16, always, half))
    shutil.copytree(images / "val/cat", images / "train/cat")
    found, said = run(tmp_path, {}, pair())
    assert found["keep"] is None
    assert "16 of the images in “val” are copies of training images" in said
    shutil.rmtree(images / "train")
    for at in range(4):
        (images / f"val/dog/{at}.png").write_bytes(b"")
    found, said = run(tmp_path, {}, pair())
    assert found["keep"] is None
    assert "4 images were left out" in said


def test_without_any_names_a_search_chooses_no_model(tmp_path):
    models = [reader("a", 0, ["", ""]), reader("b", 1, ["", ""])]
    found, said = run(tmp_path, pets("", 12, always, half), models, shortcuts=True)
    assert found["keep"] is None
    assert said.count("have no names") == 1
    assert "The classes of a and b have no names" in said


def test_coded_splits_and_labels_are_not_guessed(tmp_path):
    answers, file = pets("", 12, always, half), tmp_path / "data.csv"
    file.write_text("\n".join(["file,split", *(f"{name},{at % 3}" for at, name in enumerate(answers))]))
    assert "Say which with --split" in run(tmp_path, answers, pair(), metadata=file)[1]
    file.write_text("\n".join(["file,label", *(f"{name},{at % 2}" for at, name in enumerate(answers))]))
    answers, others = dict.fromkeys(answers, (2,)), reader("a", 0, ["tench", "goldfish", "cat", "dog"])
    assert "The labels are numbers" in run(tmp_path, answers, [others], metadata=file, force=True)[1]


def test_the_training_folder_itself_earns_no_verdict(tmp_path):
    summary = camboard.run_batch(plant(tmp_path / "train", pets("", 16, always, half)), pair(), tmp_path / "out")
    assert "No model is chosen. The images in “train” are for training" in " ".join(summary.findings)


def test_a_folder_that_is_one_split_takes_only_its_own_rows_and_masks(tmp_path):
    names = [f"{split}/{at}.png" for split in ("train", "test") for at in range(4)]
    images = plant(tmp_path / "pets", dict.fromkeys(names, (0, 0)))
    (file := tmp_path / "all.csv").write_text("\n".join(["file,site", *(f"{name},{name[:2]}" for name in names)]))
    for name, width in (("train/0", 0.2), ("train/1", 0.2), ("test/1", 0.6)):
        (box := tmp_path / f"labels/{name}.txt").parent.mkdir(parents=True, exist_ok=True)
        box.write_text(f"0 0.5 0.5 {width} 1")
    options = {"metadata": file, "masks": tmp_path / "labels", "layers": "last"}
    rows = camboard.run_batch(images / "test", pair()[:1], tmp_path / "one", **options).to_dataframe()
    assert set(rows["site"]) == {"te"}
    assert rows.set_index("image")["object_area"].dropna().to_dict() == pytest.approx({"1.png": 0.6}, abs=0.01)
    (file := images / "test/metadata.csv").write_text("file_name,label\n0.png,cat\n1.png,dog")
    rows = camboard.run_batch(images, pair()[:1], tmp_path / "all", layers="last", metadata=file).to_dataframe()
    assert rows.set_index("image")["label"].dropna().to_dict() == {"test/0.png": "cat", "test/1.png": "dog"}


def test_kaggles_training_file_earns_no_verdict(tmp_path):
    answers = pets("", 16, always, half)
    (file := tmp_path / "train.csv").write_text("\n".join(["file,label", *(f"{one},{one[:3]}" for one in answers)]))
    assert "are for training" in run(tmp_path, answers, pair(), metadata=file)[1]


def known_by_heart(at):
    return at < 30


def test_a_split_under_an_odd_name_does_not_let_the_model_win_that_knows_its_images_by_heart(tmp_path):
    answers, file = pets("", 36, known_by_heart, lambda at: at % 2 or not known_by_heart(at)), tmp_path / "data.csv"
    assert run(tmp_path, answers, pair())[0]["keep"] == "a"
    file.write_text("\n".join(["file,block", *(f"{name},{2 * (at % 36 >= 30)}" for at, name in enumerate(answers))]))
    found, said = run(tmp_path, answers, pair(), metadata=file, force=True)
    assert found["keep"] is None
    assert "where block is “2”, b is right more often" in said
    renamed = {
        name.replace("/", "/train_" if at % 36 < 30 else "/val_"): one for at, (name, one) in enumerate(answers.items())
    }
    assert run(tmp_path / "named", renamed, pair())[0]["keep"] == "b"


def test_a_crop_does_not_win_by_the_share_on_the_object(tmp_path):
    answers, mask = pets("", 12, always), np.zeros((16, 16), bool)
    mask[4:12, 4:12] = True
    for name in answers:
        (tmp_path / "masks" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask).save(tmp_path / "masks" / name)
    whole = reader("whole", 0, PETS)
    cropped = camboard.model(whole.source, name="cropped", labels=PETS, preprocess=Compose([CenterCrop(8), ToTensor()]))
    found, said = run(tmp_path, answers, [whole, cropped], masks=tmp_path / "masks")
    assert found["models"]["cropped"]["on_object"]["mean"] > 2 * found["models"]["whole"]["on_object"]["mean"]
    assert found["keep"] is None
    assert "crop the images differently" in said


def test_images_that_a_column_or_their_names_call_training_ones_earn_no_verdict(tmp_path):
    answers, file = pets("", 12, always, half), tmp_path / "data.csv"
    file.write_text("\n".join(["file,subset", *(f"{name},train" for name in answers)]))
    assert "are for training" in run(tmp_path, answers, pair(), metadata=file)[1]
    renamed = {name.replace("/", "/train_"): one for name, one in answers.items()}
    assert "are for training" in run(tmp_path / "named", renamed | {"cat/stray.png": [0, 0]}, pair())[1]


def test_a_few_files_with_a_splits_name_do_not_decide(tmp_path):
    answers = pets("val/", 40, always, lambda at: at < 8 or at % 2)
    answers = {re.sub(r"/([0-7])\.", r"/test_\1.", name): own for name, own in answers.items()}
    folder, models = plant(tmp_path, answers) / "val", [reader("good", 0, PETS), reader("poor", 1, PETS)]

    def verdict(**options):
        said = " ".join(camboard.run_batch(folder, models, tmp_path / "out", force=True, **options).findings)
        return findings_in(tmp_path / "out")["keep"], said

    assert verdict()[0] == "good"
    folder = folder.rename(tmp_path / "merged")
    keep, said = verdict()
    assert (keep, "64 are in no split" in said) == (None, True)
    assert verdict(split="all")[0] == "good"


def test_one_models_figures_say_that_the_held_out_split_is_not_known(tmp_path):
    answers = pets("", 8, always)
    (file := tmp_path / "rows.csv").write_text(
        "name,split\n" + "\n".join(f"{one},{at % 3}" for at, one in enumerate(answers))
    )
    assert "It is not known which of the splits" in run(tmp_path, answers, reader("a", 0, PETS), metadata=file)[1]


def test_a_model_that_trails_on_an_assumed_input_does_not_lose(tmp_path):
    network = reader("", 1, PETS).source
    answers, good = pets("", 30, always, lambda at: at % 2), reader("good", 0, PETS)
    found, said = run(tmp_path, answers, [good, camboard.model(network, name="b", labels=PETS, preprocess="unit")])
    assert (found["keep"], "had to assume the size or the scaling of the input of b" in said) == (None, True)
    stated = camboard.model(network, name="b", labels=PETS, preprocess="unit,size=16")
    assert run(tmp_path, answers, [good, stated], force=True)[0]["keep"] == "good"


def test_folders_of_single_digits_are_indices(tmp_path):
    answers = {f"{label}/{at}.png": [label if at else 0] for label in range(3) for at in range(4)}
    assert "is right on 83% of the 12 images" in run(tmp_path, answers, reader("a", 0, [None] * 3))[1]
