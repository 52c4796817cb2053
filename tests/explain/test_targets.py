"""Values, likenesses, texts, segments, boxes and functions as targets. Plain autograd is the right answer."""

import contextlib

import numpy as np
import pytest
import segmentation_models_pytorch
import torch
import torchvision
import transformers
from pytorch_grad_cam.utils import model_targets
from torch import nn

import camboard
from camboard import InputError
from camboard.models.backends.pytorch.declared import own_preprocessing
from tests.helpers.explaining import assert_equals_autograd, explain
from tests.helpers.nets import (
    RESNET,
    Detector,
    assert_close,
    embedder,
    lively,
    regressor,
    segmenter,
    settled,
    tiny,
    to_tensor,
)


def test_an_embedding_has_no_classes_and_is_explained_by_likeness(photo):
    model, reference = embedder(), photo.crop((0, 0, 300, 300))
    for options in ({}, {"classes": 3}):
        with pytest.raises(InputError, match="embedding, which has no classes"):
            explain(photo, model, **options)
    fixed = model(to_tensor(reference)[None]).detach().flatten()
    cell = explain(photo, model, like=reference).cell()
    assert_equals_autograd(cell, model, lambda out: torch.cosine_similarity(out.flatten(), fixed, 0))
    assert "cannot rise" in explain(photo, model, like=photo).cell().note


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
    cell, kept = camboard.compare(photo, [(model, processor)], methods="gradcam", text="a cat").cell(), []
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
    assert cell.layer == "3"
    assert 0 < mask.sum() < 1024
    assert_equals_autograd(cell, plain, lambda out: out[0, index][mask].mean())
    assert np.array_equal(cell.marks.area, mask)


def test_a_map_of_one_value_is_a_regression(photo):
    cell = explain(photo, model := segmenter(1), region=(0.5, 0, 1, 1)).cell()
    assert_equals_autograd(cell, model, lambda out: out[..., 16:].mean())


def test_a_u_net_from_segmentation_models_pytorch(photo):
    torch.manual_seed(0)
    model = lively(segmentation_models_pytorch.Unet("resnet18", encoder_weights=None))
    cell = explain(photo, model).cell()
    assert cell.class_index == 1
    assert cell.layer.startswith("decoder")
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
    assert cell.method == "layercam"
    assert cell.marks.frame.box((32, 32)) == pytest.approx(model(to_tensor(photo)[None])[0]["boxes"][box].tolist())


def test_the_box_is_drawn_and_a_missing_one_is_said_to_be(photo):
    found, missing = explain(photo, settled(Detector()), classes=[2, 3], layers="deep").cells
    rows, columns = np.nonzero(np.asarray(camboard.picture(found, 320)).min(2) == 255)
    assert [columns.min(), rows.min(), columns.max(), rows.max()] == pytest.approx([100, 50, 220, 110], abs=2)
    assert "no such box" in missing.note
    assert not missing.map.any()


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
def test_a_function_of_the_output_equals_autograd(photo, build, function):
    assert_equals_autograd(
        explain(photo, model := build(), target=function).cell(), model, lambda out: function(out[0]).sum()
    )


def test_a_function_is_never_served_from_the_cache_and_must_have_a_gradient(photo):
    maps = [camboard.compare(photo, [RESNET], "layer4", target=lambda out, k=k: out[k]).cell().map for k in (1, 2)]
    assert_close(maps[1], camboard.compare(photo, [RESNET], "layer4", classes=2).cell().map)
    with pytest.raises(InputError, match="as a tensor"):
        explain(photo, tiny()[0], target=lambda output: output[0].item())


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


def yolos():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.YolosConfig(**sizes, num_labels=3, image_size=[160, 160], initializer_range=0.2)
    return transformers.YolosForObjectDetection(config).eval()


def faster_rcnn(bias=3):
    torch.manual_seed(0)
    options = {"weights": None, "weights_backbone": None, "num_classes": 2, "rpn_post_nms_top_n_test": 1}
    network = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(**options).eval()
    lively(network.backbone, 320)
    network.roi_heads.box_predictor.cls_score.bias.data[1] += bias
    return network


class Before(nn.Module):
    def __init__(self, step, detector):
        super().__init__()
        self.step, self.detector = step, detector

    def forward(self, x):
        return self.detector(self.step(x))


def test_a_detector_that_reads_only_its_own_tokens_gets_a_layer_with_a_gradient(photo):
    cell = camboard.compare(photo, camboard.model(yolos(), preprocess="unit,size=160"), "last").cell()
    assert (cell.layer.endswith("1.layernorm_before"), cell.note) == (True, None)


@pytest.mark.parametrize(
    ("build", "step", "is_refused"),
    [
        (yolos, lambda x: x[..., 64:, 64:], True),
        (yolos, lambda x: x.flip(-1), True),
        (yolos, lambda x: nn.functional.interpolate(x * 2 - 1, (160, 160), mode="area"), False),
        (faster_rcnn, lambda x: nn.functional.interpolate(x, (160, 160)), True),
        (faster_rcnn, lambda x: x.flip(1), False),
    ],
)
def test_boxes_that_lie_on_another_picture_than_the_input_are_refused(photo, build, step, is_refused):
    model = camboard.model(Before(step, build()).eval(), preprocess="unit,size=224")
    with pytest.raises(InputError, match="returns the boxes unchanged") if is_refused else contextlib.nullcontext():
        assert camboard.compare(photo, model, "last").cell().marks


def test_a_score_that_rounds_to_one_gets_no_map(photo):
    plain, sure, rounded = (camboard.compare(photo, faster_rcnn(bias), "last").cell() for bias in (3, 10, 30))
    assert np.corrcoef(plain.map.ravel(), sure.map.ravel())[0, 1] > 0.99
    assert "rounds to 100%" in rounded.note


@pytest.mark.large
def test_a_detector_whose_boxes_leave_the_padding_out_is_refused(photo):
    import transformers

    name, size = "facebook/detr-resnet-50", {"max_height": 480, "max_width": 480}
    padding = transformers.AutoImageProcessor.from_pretrained(name, size=size, pad_size={"height": 480, "width": 480})
    with pytest.raises(InputError, match="without the padding that its processor adds"):
        camboard.compare(photo, (transformers.AutoModelForObjectDetection.from_pretrained(name), padding))


@pytest.mark.parametrize("name", ["fasterrcnn_mobilenet_v3_large_320_fpn", "ssdlite320_mobilenet_v3_large"])
def test_a_torchvision_detector_sees_the_pixels_that_it_would_make_itself(photo, name):
    network = torchvision.models.get_model(name, weights_backbone=None, num_classes=3).eval()
    photo = photo.resize((640, 426))
    ours = torch.tensor(own_preprocessing(network)(photo))
    ours, theirs = (network.transform([one])[0].tensors for one in (ours, torchvision.transforms.ToTensor()(photo)))
    assert (ours - theirs).abs().max() < 0.02
