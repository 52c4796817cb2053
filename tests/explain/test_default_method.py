"""Each kind of model gets the method that finds the object in it, under that method's own name."""

import numpy as np
import pytest
import timm
import torch
import transformers
from scipy import ndimage

import camboard
from camboard.report.render.arrangement import arrange
from camboard.report.sections.comparison import comparison_section, findings
from camboard.report.sections.predictions import top_by_image
from camboard.report.style import Style
from tests.helpers.batches import fill, table_in
from tests.helpers.nets import RESNET, assert_close, embedder, tiny, to_tensor

VIT = "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k"
TOKENS = {"a photo": [1, 2, 3, 4], "a cat": [5, 6, 7, 8], "a cup": [9, 10, 11, 12], "a dog": [13, 14, 15, 16]}


@pytest.fixture(scope="module")
def siglip():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.SiglipConfig(
        text_config={**sizes, "max_position_embeddings": 4}, vision_config={**sizes, "image_size": 56, "patch_size": 8}
    )

    def processor(image):
        return to_tensor(image, (56, 56))

    processor.tokenizer = lambda texts, **_: transformers.BatchEncoding({"input_ids": torch.tensor([TOKENS[texts[0]]])})
    return transformers.SiglipModel(config).eval(), processor


def test_a_cnn_and_a_vit_stand_in_one_grid_each_under_its_own_method(photo):
    result = camboard.compare(photo, [RESNET, VIT], classes=["Egyptian cat", "espresso"])
    assert {(cell.model, cell.method) for cell in result.cells} == {(RESNET, "gradcam"), (VIT, "attendedcam")}
    [panel] = arrange(result.cells, Style(), result.short_names)
    assert all(all(row.cells) for row in panel.rows)
    assert any(said.startswith("By Grad-CAM and Attended CAM for") for said in findings(result))
    grid = comparison_section(result, Style()).blocks[0]
    captions = [tile.lines[0] for row in grid.rows for tile in row.tiles[1:]]
    assert {"layer4 · Grad-CAM", "blocks.11.norm1 · Attended CAM"} <= set(captions)
    for index, half in ((285, slice(0, 7)), (967, slice(7, 14))):
        heat = np.maximum(result.cell(VIT, class_index=index).map, 0)
        assert heat[:, half].sum() > 0.85 * heat.sum()


def test_attended_cam_is_gradcam_times_each_positions_use(photo):
    cell = camboard.compare(photo, [VIT]).cell()
    positions = [(row, column) for row in range(14) for column in range(14)]
    weights, use = cell.gradient.mean((1, 2)), np.zeros((14, 14))
    for row, column in positions:
        use[row, column] = sum(
            max(0, g * a) for g, a in zip(cell.gradient[:, row, column], cell.activation[:, row, column], strict=True)
        )
    assert_close(cell.map, np.tensordot(weights, cell.activation, 1) * use / use.mean())


def smoothed(gaps, tensor):
    """Centred and blurred, with the flat ones of the 7 × 7 patches at zero."""
    counts = tensor.view(3, 7, 8, 7, 8).std((2, 4), correction=0).amax(0) > 0.01 * (tensor.max() - tensor.min())
    gaps = gaps.view(7, 7)
    return ndimage.uniform_filter(((gaps - gaps[counts].mean()) * counts).numpy(), 3, mode="constant")


def test_patch_scores_are_each_tokens_own_logit_against_a_neutral_text(photo, siglip):
    (model, processor), photo = siglip, photo.copy()
    photo.paste("white", (0, 0, photo.width, photo.height // 3))
    cell = camboard.compare(photo, [siglip], text="a cat").cell()
    with torch.no_grad():
        tokens = model.vision_model(processor(photo)[None]).last_hidden_state[0]
        alone = torch.cat([model.vision_model.head(token[None, None]) for token in tokens])
        cat, neutral = model.text_model(torch.tensor([TOKENS["a cat"], TOKENS["a photo"]])).pooler_output
        gaps = model.logit_scale.exp() * (torch.cosine_similarity(alone, cat) - torch.cosine_similarity(alone, neutral))
    assert (cell.method, cell.title.count("Grad-CAM")) == ("patch-scores", 0)
    assert not cell.map[0].any()
    assert_close(cell.map, smoothed(gaps, processor(photo)), 1e-3)


def test_patch_scores_for_a_reference_are_set_against_a_blank_image(photo, siglip):
    (model, processor), reference = siglip, photo.crop((0, 0, 300, 300))
    cell = camboard.compare(photo, [siglip], like=reference).cell()
    with torch.no_grad():
        alone = model.vision_model.head(model.vision_model(processor(photo)[None]).last_hidden_state.transpose(0, 1))
        like, blank = model.vision_model(torch.stack([processor(reference), torch.zeros(3, 56, 56)])).pooler_output
        gaps = torch.cosine_similarity(alone, like) - torch.cosine_similarity(alone, blank)
    assert_close(cell.map, smoothed(gaps, processor(photo)), 1e-3)


def test_a_named_layer_gets_a_method_that_looks_at_it(photo, siglip):
    cell = camboard.compare(photo, [siglip], "vision_model.post_layernorm", text="a cat").cell()
    assert (cell.layer, cell.method) == ("vision_model.post_layernorm", "gradcam")


def test_patch_scores_follow_the_head_and_not_the_library(photo):
    pooled = timm.create_model("vit_tiny_patch16_224", depth=2, class_token=False, global_pool="map", num_classes=3)
    assert camboard.compare(photo, [pooled]).cell().method == "patch-scores"
    assert "pools by attention" in camboard.compare(photo, [tiny()], methods="patch-scores").cell().note


def test_texts_and_references_are_ranked_by_their_scores(photo, siglip):
    texts = ["a cat", "a cup", "a dog"]
    model, processor = siglip
    logits = model(torch.tensor([TOKENS[text] for text in texts]), processor(photo)[None]).logits_per_image[0]
    for order in (texts, texts[::-1]):
        assert (
            top_by_image(camboard.compare(photo, [siglip], text=order))
            .rows[0][1]
            .startswith(f"“{texts[logits.argmax()]}”")
        )
    references = {"other": photo.rotate(180).point(lambda level: 255 - level), "near": photo.crop((4, 4, 596, 296))}
    assert "near" in top_by_image(camboard.compare(photo, [(embedder(), to_tensor)], like=references)).rows[0][1]


def test_a_batch_compares_the_default_maps_and_one_begun_with_gradcam_goes_on_with_it(photo, tmp_path):
    folder = fill(tmp_path / "images", photo, 4)
    summary = camboard.run_batch(folder, [RESNET, VIT], tmp_path / "default", layers="last")
    table = table_in(tmp_path / "default")
    assert set(zip(table["model"], table["method"], strict=True)) == {(RESNET, "gradcam"), (VIT, "attendedcam")}
    assert table["agreement"].notna().all()
    assert any("Grad-CAM and Attended CAM maps agree" in said for said in summary.findings)
    camboard.run_batch(folder, [VIT], tmp_path / "begun", layers="last", methods="gradcam")
    assert camboard.run_batch(folder, [VIT], tmp_path / "begun", layers="last").resumed == 4
    assert set(table_in(tmp_path / "begun")["method"]) == {"gradcam"}
