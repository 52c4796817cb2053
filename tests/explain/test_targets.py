"""Values, likenesses, texts, segments, boxes and functions as targets. Plain autograd is the right answer."""

import json

import albumentations
import numpy as np
import pandas as pd
import pytest
import segmentation_models_pytorch
import timm
import torch
import torchvision
import transformers
from PIL import Image
from pytorch_grad_cam.utils import model_targets
from torch import nn

import camboard
from camboard import InputError
from camboard.data.geometry import Frame
from camboard.data.prediction import Prediction
from camboard.data.targets import FoundObject
from camboard.report.sections.comparison import findings
from tests.helpers.explaining import assert_equals_autograd, explain
from tests.helpers.nets import (
    RESNET,
    Detector,
    Tiny,
    Wrapped,
    assert_close,
    embedder,
    lively,
    regressor,
    segmenter,
    settled,
    tiny,
    to_tensor,
)


@pytest.mark.parametrize("offset", [58, -30])
def test_a_lone_output_is_a_value_and_keeps_its_sign(photo, offset):
    result = explain(photo, model := regressor(offset))
    assert_equals_autograd(cell := result.cell(), model, lambda out: out[0, 0])
    assert (cell.class_index, cell.probability) == (None, None)
    assert findings(result)[0] == f"Wrapped gives value {cell.value:.4g}."


@pytest.mark.parametrize("sign", [{"classes": 1}, {"labels": ["ill"]}, {"task": "classification"}])
def test_a_sign_of_classes_makes_a_lone_output_a_logit(photo, sign):
    assert explain(photo, regressor(), **sign).cell().class_index == 1


def test_another_models_class_is_no_such_sign(photo):
    result = camboard.compare(photo, [RESNET, (regressor(), to_tensor)], classes="espresso")
    assert result.cell("Wrapped").class_index is None


def test_a_regression_keeps_its_sigmoid_and_shows_each_value(photo):
    model = Wrapped(lambda z, _: z.sigmoid(), classes=2)
    cells = explain(photo, model, task="regression", labels=["x", "y"], layers="net.deep").cells
    for at, cell in enumerate(cells):
        assert_equals_autograd(cell, model, lambda out, at=at: out[0, at])
    assert [cell.label for cell in cells] == ["x", "y"]


def test_a_mean_of_sigmoids_is_not_squashed_again(photo):
    model = Wrapped(lambda z, _: ((z - 4).sigmoid() + (z - 3).sigmoid()) / 2, classes=1)
    cell = explain(photo, model).cell()
    assert (cell.class_index, cell.probability) == (0, pytest.approx(1 - model(to_tensor(photo)[None]).item()))
    assert_equals_autograd(cell, model, lambda out: -out.logit()[0, 0])


def test_a_stretched_sigmoid_is_a_value_however_small(photo):
    assert_equals_autograd(
        explain(photo, model := Wrapped(lambda z, _: 100 * (z - 9).sigmoid(), classes=1)).cell(),
        model,
        lambda out: out[0, 0],
    )


def test_a_doubtful_task_is_named(photo):
    assert "--task regression" in explain(photo, Wrapped(lambda z, _: z + 80)).notices[0]
    assert "--task segmentation" in explain(photo, segmenter(1)).notices[0]
    with pytest.raises(InputError, match="embedding"):
        explain(photo, Wrapped(lambda z, _: nn.functional.normalize(z)))


def test_a_segmenter_may_put_its_classes_last(photo):
    last = segmenter(3, torchvision.ops.Permute([0, 2, 3, 1]), nn.Softmax(-1))
    assert_close(explain(photo, last, layers="3").cell().map, explain(photo, segmenter()).cell().map)


def test_a_poor_outline_of_an_object_outside_the_region_is_no_box():
    boxes = np.array([[0, 0, 0.6, 1, 1, 0.99], [0.1, 0, 0.95, 1, 1, 0.01]], np.float32)
    prediction = Prediction(np.array([4.6, -4.6]), False, "detection", boxes)
    assert FoundObject(1, Frame(0.5, 0, 1, 1)).resolved(prediction).missing


def test_of_two_pictures_the_one_that_changes_with_the_photo_is_explained(photo):
    class Siamese(Tiny):
        def forward(self, fixed, image):
            return self.head(self.features(image)) * fixed.mean()

    cell = camboard.compare(
        photo, [(settled(Siamese()), lambda image: (torch.ones(3, 64, 64), to_tensor(image)))]
    ).cell()
    assert_equals_autograd(cell, tiny()[0], lambda out: out[0].max())


def test_a_confidence_is_no_logit(photo):
    with pytest.raises(InputError, match="only its confidence"):
        explain(photo, Wrapped(lambda z, _: tuple(z.softmax(1).max(1))[::-1]))


def test_of_several_outputs_none_is_picked_in_silence(photo):
    model = Wrapped(lambda z, _: (z, model.coarse(z)))
    model.coarse = settled(nn.Linear(5, 2))
    with pytest.raises(InputError, match=r"0 \(1, 5\) and 1 \(1, 2\).*--output"):
        explain(photo, model)
    assert_equals_autograd(explain(photo, model, output=1, classes=0).cell(), model, lambda out: out[1][0, 0])
    assert "'z' is explained, and not 'f'" in explain(photo, Wrapped(lambda z, f: {"f": f, "z": z})).notices[0]


def test_an_embedding_has_no_classes_and_is_explained_by_likeness(photo):
    model, reference = embedder(), photo.crop((0, 0, 300, 300))
    for options in ({}, {"classes": 3}):
        with pytest.raises(InputError, match="embedding, which has no classes"):
            explain(photo, model, **options)
    fixed = model(to_tensor(reference)[None]).detach().flatten()
    cell = explain(photo, model, like=reference).cell()
    assert_equals_autograd(cell, model, lambda out: torch.cosine_similarity(out.flatten(), fixed, 0))
    assert "cannot rise" in explain(photo, model, like=photo).cell().note


@pytest.mark.parametrize(
    ("name", "options"), [("resnet10t", {"num_classes": 0}), ("vit_base_patch32_clip_224.openai", {"depth": 1})]
)
def test_timms_headless_models_and_clip_towers_are_embeddings(photo, name, options):
    with pytest.raises(InputError, match="embedding, which has no classes"):
        camboard.compare(photo, [timm.create_model(name, **options)])


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_a_text_is_the_models_own_logit(photo, family):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        text_config={**sizes, "max_position_embeddings": 4}, vision_config={**sizes, "image_size": 56, "patch_size": 8}
    )
    model, ids = getattr(transformers, f"{family}Model")(config).eval(), torch.tensor([[5, 6, 7, 8]])

    def processor(image):
        return to_tensor(image, (56, 56))

    processor.tokenizer = lambda *_, **__: transformers.BatchEncoding({"input_ids": ids})
    cell, kept = camboard.compare(photo, [(model, processor)], text="a cat").cell(), []
    with model.get_submodule(cell.layer).register_forward_hook(lambda _, __, output: kept.append(output)):
        logit = model(input_ids=ids, pixel_values=processor(photo)[None]).logits_per_image[0, 0]
    assert (cell.label, cell.value) == ("a cat", pytest.approx(logit.item(), abs=1e-4))
    assert_close(cell.gradient, torch.autograd.grad(logit, kept)[0][0, -49:].T.reshape(-1, 7, 7).numpy(), 1e-3)


@pytest.mark.parametrize("region", [None, (0, 0, 0.5, 1)])
@pytest.mark.parametrize("end", [(), (nn.Softmax(1),)])
def test_a_segment_is_the_mean_logit_over_its_pixels(photo, region, end):
    plain = segmenter()
    predicted = plain(to_tensor(photo)[None])[0].argmax(0)
    index = int(predicted[:, :16].flatten().mode().values)
    mask = (predicted == index) & (torch.arange(32) < (16 if region else 32))
    cell = explain(photo, segmenter(3, *end), classes=index, region=region).cell()
    assert (cell.layer, 0 < mask.sum() < 1024) == ("3", True)
    assert_equals_autograd(cell, plain, lambda out: out[0, index][mask].mean())
    assert np.array_equal(cell.marks.area, mask)


def test_a_map_of_one_value_is_a_regression(photo):
    cell = explain(photo, model := segmenter(1), region=(0.5, 0, 1, 1)).cell()
    assert_equals_autograd(cell, model, lambda out: out[..., 16:].mean())


def test_a_u_net_from_segmentation_models_pytorch(photo):
    torch.manual_seed(0)
    model = lively(segmentation_models_pytorch.Unet("resnet18", encoder_weights=None))
    cell = explain(photo, model).cell()
    assert (cell.class_index, cell.layer.startswith("decoder")) == (1, True)
    assert_equals_autograd(cell, model, lambda out: out[out > 0].mean())


def test_a_torchvision_segmenter_from_a_checkpoint(photo, tmp_path):
    torch.manual_seed(0)
    name = "deeplabv3_mobilenet_v3_large"
    model = lively(torchvision.models.get_model(name, num_classes=3, weights_backbone=None, aux_loss=True))
    torch.save(model.state_dict(), tmp_path / "w.pt")
    cell = camboard.compare(photo, [camboard.model(f"torchvision:{name}@{tmp_path}/w.pt", preprocess="size=64")]).cell()
    assert cell.input.tensor.shape == (3, 53, 107)
    assert_equals_autograd(
        cell, model, lambda out: out["out"][0, cell.class_index][out["out"][0].argmax(0) == cell.class_index].mean()
    )


def test_a_torchvision_detector_from_a_checkpoint(photo, tmp_path):
    torch.manual_seed(0)
    name = "fasterrcnn_mobilenet_v3_large_320_fpn"
    model = torchvision.models.get_model(name, num_classes=3, weights_backbone=None).eval()
    lively(model.backbone, 320)
    model.roi_heads.box_predictor.cls_score.weight.data /= 20  # or the best score rounds to 1
    torch.save(model.state_dict(), tmp_path / "w.pt")
    result = camboard.compare(photo, [f"torchvision:{name}@{tmp_path}/w.pt"])
    assert all(cell.layer.startswith("backbone.body") and cell.gradient.any() for cell in result.cells)
    assert_equals_autograd(result.cell(), model, lambda out: out[0]["scores"][0].logit())


@pytest.mark.parametrize(
    ("options", "box"), [({}, 0), ({"classes": 2}, 2), ({"classes": 1, "region": (0.5, 0, 1, 1)}, 1)]
)
def test_a_box_is_the_best_of_its_class_in_the_region(photo, options, box):
    cell = explain(photo, model := settled(Detector()), **options).cell()
    assert_equals_autograd(cell, model, lambda out: out[0]["scores"][box].logit())
    assert cell.marks.frame.box((32, 32)) == pytest.approx(model(to_tensor(photo)[None])[0]["boxes"][box].tolist())


def test_the_box_is_drawn_and_a_missing_one_is_said_to_be(photo):
    found, missing = explain(photo, settled(Detector()), classes=[2, 3], layers="deep").cells
    rows, columns = np.nonzero(np.asarray(camboard.picture(found, 320)).min(2) == 255)
    assert [columns.min(), rows.min(), columns.max(), rows.max()] == pytest.approx([100, 50, 220, 110], abs=2)
    assert ("no such box" in missing.note, missing.map.any()) == (True, False)


@pytest.mark.parametrize(
    ("build", "function"),
    [
        (lambda: tiny()[0], lambda output: output[3] - output[1]),
        (lambda: tiny()[0], model_targets.ClassifierOutputSoftmaxTarget(2)),
        (regressor, model_targets.BinaryClassifierOutputTarget(0)),
        (segmenter, model_targets.SemanticSegmentationTarget(1, np.tri(32, dtype=np.float32))),
        (lambda: settled(Detector()), model_targets.FasterRCNNBoxScoreTarget([2], np.array([[10.0, 10, 22, 22]]))),
    ],
)
def test_a_function_of_the_output(photo, build, function):
    assert_equals_autograd(
        explain(photo, model := build(), target=function).cell(), model, lambda out: function(out[0]).sum()
    )


def test_a_function_is_never_served_from_the_cache_and_must_have_a_gradient(photo):
    maps = [camboard.compare(photo, [RESNET], "layer4", target=lambda out, k=k: out[k]).cell().map for k in (1, 2)]
    assert_close(maps[1], camboard.compare(photo, [RESNET], "layer4", classes=2).cell().map)
    with pytest.raises(InputError, match="as a tensor"):
        explain(photo, tiny()[0], target=lambda output: output[0].item())


class WithAge(Tiny):
    def forward(self, image, age):
        return self.head(self.features(image) * age)


class OfOneDict(WithAge):
    def forward(self, batch):
        return super().forward(batch["scan"], batch["age"])


AGE = torch.linspace(-1, 2, 10)


@pytest.mark.parametrize(
    ("kind", "preprocess"),
    [
        (WithAge, lambda image: (to_tensor(image), AGE)),
        (WithAge, lambda image: {"age": AGE[None].numpy(), "image": to_tensor(image)[None], "id": "a"}),
        (OfOneDict, lambda image: {"age": AGE, "scan": to_tensor(image)}),
    ],
)
def test_other_inputs_are_held_as_given(photo, kind, preprocess):
    methods = ["gradcam", "scorecam", "ablationcam"]
    cells = camboard.compare(photo, [(settled(kind()), preprocess)], "deep", methods, 1).cells
    plain = Wrapped(lambda _, features: plain.net.head(features * AGE))
    for cell, twin in zip(
        cells, explain(photo, plain, layers="net.deep", methods=methods, classes=1).cells, strict=True
    ):
        assert_close(cell.map, twin.map, 1e-3)


def test_a_random_other_input_is_the_preprocessings_fault(photo):
    model = settled(WithAge()), lambda image: (to_tensor(image), torch.randn(10))
    assert [cause.kind for cause in camboard.diagnose(photo, model, runs=4).causes] == ["input"]


def test_an_albumentations_pipeline(photo):
    pipeline = albumentations.Compose([albumentations.Resize(32, 32), albumentations.Normalize()])
    cell = camboard.compare(photo, [camboard.model(model := tiny()[0], preprocess=pipeline)], classes=1).cell()
    assert np.array_equal(cell.input.tensor, pipeline(image=np.asarray(photo))["image"].transpose(2, 0, 1))
    assert_equals_autograd(cell, model, lambda out: out[0, 1])


@pytest.mark.parametrize("preprocess", ["unit,size=32", torchvision.transforms.ToTensor()])
@pytest.mark.parametrize("name", ["a.png", "a.npy"])
def test_a_fourth_channel_reaches_the_model_and_the_study(photo, tmp_path, preprocess, name):
    bands = np.dstack([photo.resize((32, 32)), photo.convert("L").resize((32, 32)).rotate(90)])
    np.save(tmp_path / "a.npy", bands)
    Image.fromarray(bands).save(tmp_path / "a.png")
    model = camboard.model(settled(Tiny(channels=4)), preprocess=preprocess)
    result = camboard.compare(tmp_path / name, [model])
    assert_close(result.cell().input.tensor, bands.transpose(2, 0, 1) / 255)
    camboard.save(result, tmp_path / "out")
    assert camboard.replay(tmp_path / "out", [model]).matches


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gradients_that_forward_turns_off_are_kept_on(photo, mode):
    class LinearProbe(Tiny):
        def forward(self, x):
            with mode():
                features = self.features(x)
            return self.head(features.clone())

    for cell in explain(photo, settled(LinearProbe()), classes=1, layers=["inner", "deep"]).cells:
        assert_equals_autograd(cell, tiny()[0], lambda out: out[0, 1])


def test_a_conv1d_gives_a_strip_along_time(photo):
    layers = nn.Conv1d(40, 16, 3, padding=1), nn.ReLU(), nn.Conv1d(16, 16, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool1d(1)
    model = settled(nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 2)))
    cells = camboard.compare(photo, [(model, lambda image: to_tensor(image, (128, 40))[0])], ["0", "2"]).cells
    assert [cell.map.shape for cell in cells] == [(1, 128), (1, 64)]


def test_a_3d_model_is_refused(photo):
    with pytest.raises(InputError, match="3-D model"):
        explain(photo, nn.Sequential(nn.Conv3d(3, 4, 3), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(4, 2)))


@pytest.mark.parametrize("kind", ["value", "likeness", "segment", "function", "two inputs and outputs"])
def test_keras_targets_equal_its_own_tape(photo, kind):
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    image, age = keras.Input((32, 32, 3)), keras.Input((1,))
    maps = keras.layers.Conv2D(40, 3, 2, "same", activation="relu", name="conv")(image)
    pooled, reference = keras.layers.GlobalAveragePooling2D()(maps), photo.crop((0, 0, 300, 300))

    def pixels(image):
        return to_tensor(image).permute(1, 2, 0).numpy()

    def cosine(out):
        return -keras.losses.cosine_similarity(out[0], tf.stop_gradient(model(pixels(reference)[None])[0]))

    inputs, preprocess, options, settings = image, pixels, {}, {}
    if kind == "value":
        outputs, score = keras.layers.Dense(1)(pooled), lambda out: out[0, 0]
    elif kind == "likeness":
        outputs, score, options = pooled, cosine, {"like": reference}
    elif kind == "segment":
        outputs, options = keras.layers.Conv2D(2, 1)(maps), {"classes": 1}
        score = lambda out: tf.reduce_mean(out[..., 1][out[..., 1] > out[..., 0]])  # noqa: E731
    elif kind == "function":
        outputs, options = keras.layers.Dense(3)(pooled), {"target": lambda out: out[2] * out[0]}
        score = lambda out: out[0, 2] * out[0, 0]  # noqa: E731
    else:
        outputs = [keras.layers.Dense(1, name=name)(pooled * age) for name in ("height", "weight")]
        inputs, settings, score = [image, age], {"output": "weight"}, lambda out: out[1][0, 0]
        preprocess = lambda image: (pixels(image), np.array([3.0]))  # noqa: E731
    model = keras.Model(inputs, outputs)
    cell = camboard.compare(photo, [camboard.model((model, preprocess), **settings)], **options).cell()
    with tf.GradientTape() as tape:
        given = [pixels(photo)[None], np.array([[3.0]])] if settings else pixels(photo)[None]
        activation, out = keras.Model(inputs, [maps, outputs])(given)
        value = score(out)
    assert (cell.layer, cell.value) == ("conv", pytest.approx(float(value), rel=1e-4))
    assert_close(cell.gradient, tape.gradient(value, activation)[0].numpy().transpose(2, 0, 1), 1e-3)


EVERY_KIND = {
    "value": (regressor, {}),
    "likeness": (embedder, {"like": "sample:cat"}),
    "segment": (segmenter, {"region": (0, 0, 0.5, 1)}),
    "box": (lambda: settled(Detector()), {}),
    "function": (lambda: tiny()[0], {"target": lambda output: output[3] - output[1]}),
}


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_evidence_diagnoses_batches_reports_and_replays(photo, tmp_path, kind):
    build, options = EVERY_KIND[kind]
    model = build(), to_tensor
    evidence = camboard.assess(photo, [model], methods=["gradcam", "hirescam", "finercam"], **options)
    assert "needs a classifier" in evidence.ranked[0].sentence
    assert "needs a classifier's classes" in " ".join(evidence.untested.values())
    camboard.save(evidence, tmp_path / "evidence")
    stored = json.loads((tmp_path / "evidence/result.json").read_text())["cells"][0]
    assert stored["value"] == evidence.result.cells[0].value
    assert (stored["class"] is None) == (stored["probability"] is None) == (kind not in ("segment", "box"))
    assert camboard.replay(tmp_path / "evidence", [model], target=options.get("target")).matches
    diagnosis = camboard.diagnose(photo, model, runs=2, **options)
    camboard.save(diagnosis, tmp_path / "diagnosis")
    assert diagnosis.stable
    (tmp_path / "images").mkdir()
    for angle in (0, 90, 180):
        photo.rotate(angle).save(tmp_path / f"images/{angle}.png")
    for resumed in (0, 3):
        summary = camboard.run_batch(tmp_path / "images", [model, model], tmp_path / "batch", **options)
        assert summary.resumed == resumed
    row, cell = pd.read_parquet(summary.table).query("image == '0.png'").iloc[-1], evidence.result.cell()
    assert (row["value"], row["peak"]) == pytest.approx((cell.value, cell.peak), rel=1e-3)


def test_a_study_from_before_tasks_replays_as_it_was_made(photo, tmp_path):
    camboard.save(explain(photo, model := regressor(-30), task="classification"), tmp_path)
    stored = json.loads((tmp_path / "study.json").read_text())
    del stored["studies"][0]["models"][0]["task"]
    (tmp_path / "study.json").write_text(json.dumps(stored))
    assert camboard.replay(tmp_path, [(model, to_tensor)]).matches


def test_the_command_takes_the_targets(cli, photo_file, tmp_path):
    (tmp_path / "r.py").write_text(
        "from tests.helpers.nets import *\ndef load(): return Wrapped(lambda z, f: (z, f)), to_tensor"
    )
    options = ["-m", f"{tmp_path}/r.py:load", "--output", 1, "--task", "embedding", "--like", "sample:cat"]
    status, printed = cli("compare", photo_file, *options, "--out", tmp_path / "out")
    assert (status, "“like cat.png” similarity 0." in printed or "similarity 1" in printed) == (0, True)
    assert cli("replay", tmp_path / "out", *options[:2], "--out", tmp_path / "again")[0] == 0
    assert "A region is" in cli("compare", photo_file, *options, "--region", "0,0,200,100", "--out", tmp_path / "o")[1]


@pytest.mark.large
@pytest.mark.parametrize(
    ("spec", "options"),
    [
        ("hf:facebook/dinov2-small", {"like": ["sample:cat", "sample:coffee"]}),
        ("hf:google/siglip-base-patch16-224", {"text": ["a photo of a cat", "a photo of a cup of coffee"]}),
        ("hf:facebook/detr-resnet-50", {"classes": ["cat", "cup"]}),
    ],
)
def test_pretrained_models_light_what_they_are_asked_for(photo, spec, options):
    cells = [cell for cell in camboard.compare(photo, [spec], **options).cells if cell.depth == 0]
    positive = [np.maximum(cell.map, 0) for cell in cells]
    on_cat = [values[:, : values.shape[1] // 2].sum() / values.sum() for values in positive]
    print(spec, on_cat)
    assert on_cat[0] > 0.85
    assert on_cat[1] < 0.15
