"""Attention rollout and LeGrad against transformers whose attention is written out by hand."""

import keras
import numpy as np
import pytest
import timm
import torch
import transformers
from torch import nn

import camboard
from camboard.report.sections.comparison import comparison_section
from camboard.report.style import Style
from tests.helpers.nets import SWIN, VIT, assert_close, pretrained, settled, tiny, to_tensor

CLASS = 1


def by_hand(model, x):
    """Each block's attention and output in a timm transformer."""
    tokens, matrices, outputs = model.norm_pre(model._pos_embed(model.patch_embed(x))), [], []
    for block in model.blocks:
        count, attention = tokens.shape[1], block.attn
        q, k, v = (
            attention.qkv(block.norm1(tokens)).reshape(1, count, 3, attention.num_heads, -1).permute(2, 0, 3, 1, 4)
        )
        matrices.append((q @ k.transpose(2, 3) * attention.scale).softmax(-1))
        tokens = tokens + attention.proj((matrices[-1] @ v).transpose(1, 2).reshape(1, count, -1))
        outputs.append(tokens := tokens + block.mlp(block.norm2(tokens)))
    return matrices, outputs


def rolled_out(matrices):
    product = np.eye(matrices[0].shape[-1])
    for matrix in matrices:
        product = (np.asarray(matrix)[0].mean(0) + np.eye(len(product))) / 2 @ product
    return product


def legrad(scores, matrices, extra, shape):
    gradients = [torch.autograd.grad(y, a, retain_graph=True)[0] for y, a in zip(scores, matrices, strict=True)]
    values = torch.stack(gradients).relu().mean((0, 1, 2, 3))[extra:].reshape(shape).numpy()
    return values - values.min()


def maps_of(photo, model, index=CLASS):
    cells = camboard.compare(photo, [model], methods=["rollout", "legrad"], classes=index).cells
    assert [(cell.layer, cell.note) for cell in cells] == [("attention", None)] * 2
    return cells[0].map, cells[1].map, torch.tensor(cells[0].input.tensor)[None]


def test_fused_attention_on_real_weights_equals_attention_by_hand(photo):
    model = pretrained(VIT)
    assert model.blocks[0].attn.fused_attn
    rollout, ours, x = maps_of(photo, VIT, 285)
    matrices, outputs = by_hand(model, x)
    assert_close(rollout, rolled_out([one.detach() for one in matrices])[0, 1:].reshape(14, 14))
    scores = [model.head(model.norm(tokens.mean(1)))[0, 285] for tokens in outputs]
    assert_close(ours, legrad(scores, matrices, 1, (14, 14)), 1e-3)
    assert ours[:, :7].sum() > 1.5 * ours[:, 7:].sum()  # the cat is on the left
    assert torch.backends.cuda.flash_sdp_enabled()


def small_vit(**options):
    return settled(
        timm.models.VisionTransformer((32, 48), 8, num_classes=3, embed_dim=16, depth=3, num_heads=2, **options)
    )


def wide(image):
    return to_tensor(image, (48, 32))


@pytest.mark.parametrize(
    ("options", "read"),
    [({"reg_tokens": 4}, slice(1)), ({"global_pool": "avg"}, slice(1, None))],
    ids=["registers", "average"],
)
def test_rollout_starts_from_the_tokens_that_the_head_reads(photo, options, read):
    model = small_vit(**options)
    rollout, _, x = maps_of(photo, (model, wide))
    product = rolled_out([one.detach() for one in by_hand(model, x)[0]])
    assert_close(rollout, product[read].mean(0)[-24:].reshape(4, 6))


def test_both_maps_follow_a_head_that_pools_by_attention(photo):
    model = small_vit(global_pool="map", class_token=False)
    rollout, ours, x = maps_of(photo, (model, wide))
    (matrices, outputs), pool = by_hand(model, x), model.attn_pool
    scores, pooling = [], []
    for tokens in outputs:
        q = pool.q(pool.latent).reshape(1, 1, 2, 8).transpose(1, 2)
        k, v = pool.kv(model.norm(tokens)).reshape(1, 24, 2, 2, 8).permute(2, 0, 3, 1, 4)
        pooling.append((q @ k.transpose(2, 3) * pool.scale).softmax(-1))
        pooled = pool.proj((pooling[-1] @ v).reshape(1, 16))
        scores.append(model.head(pooled + pool.mlp(pool.norm(pooled)))[0, CLASS])
    assert scores[-1].item() == pytest.approx(model(x)[0, CLASS].item(), abs=1e-4)
    read = pooling[-1].detach().numpy().mean((0, 1, 2))
    assert_close(rollout, (read @ rolled_out([one.detach() for one in matrices])).reshape(4, 6))
    assert_close(ours, legrad(scores, pooling, 0, (4, 6)), 1e-3)


def test_both_maps_follow_a_hugging_face_transformers_own_attention(photo):
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ViTConfig(image_size=32, patch_size=8, num_labels=3, **sizes)
    model = settled(transformers.ViTForImageClassification(config))
    rollout, ours, x = maps_of(photo, (model, to_tensor))
    model.set_attn_implementation("eager")
    output = model(x, output_attentions=True, output_hidden_states=True)
    assert_close(rollout, rolled_out([one.detach() for one in output.attentions])[0, 1:].reshape(4, 4))
    scores = [model.classifier(model.vit.layernorm(tokens.mean(1)))[0, CLASS] for tokens in output.hidden_states[1:]]
    assert_close(ours, legrad(scores, output.attentions, 1, (4, 4)), 1e-3)


def test_rollout_reads_torchs_own_transformer_with_the_batch_second(photo):
    class Plain(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches, self.head = nn.Conv2d(3, 16, 8, 8), nn.Linear(16, 3)
            self.blocks = nn.Sequential(*(nn.TransformerEncoderLayer(16, 2, 16) for _ in range(2)))

        def forward(self, x):
            return self.head(self.blocks(self.patches(x).flatten(2).permute(2, 0, 1)).mean(0))

    model = settled(Plain())
    rollout, _, x = maps_of(photo, (model, to_tensor))
    tokens, matrices = model.patches(x).flatten(2).permute(2, 0, 1), []
    for block in model.blocks:
        matrices.append(block.self_attn(tokens, tokens, tokens, average_attn_weights=False)[1].detach())
        tokens = block(tokens)
    assert_close(rollout, rolled_out(matrices).mean(0).reshape(4, 4))


def test_both_maps_follow_a_keras_transformers_own_attention(photo):
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    layers = keras.layers
    image = keras.Input((32, 32, 3))
    tokens, taps = layers.Reshape((16, 16))(layers.Conv2D(16, 8, 8)(image)), []
    for _ in range(2):
        normed = layers.LayerNormalization()(tokens)
        mixed, matrix = layers.MultiHeadAttention(2, 8)(normed, normed, return_attention_scores=True)
        tokens = layers.Add()([tokens, mixed])
        tokens = layers.Add()([tokens, layers.Dense(16, "gelu")(layers.LayerNormalization()(tokens))])
        taps.append((matrix, tokens))
    norm, head = layers.LayerNormalization(), layers.Dense(3)
    model = keras.Model(image, head(layers.GlobalAveragePooling1D()(norm(tokens))))
    rollout, ours, x = maps_of(photo, camboard.model(model, preprocess="symmetric"))
    with tf.GradientTape(persistent=True) as tape:
        found = keras.Model(image, taps)(x.permute(0, 2, 3, 1).numpy())
        scores = [head(norm(tf.reduce_mean(tokens, 1, keepdims=True)))[0, 0, CLASS] for _, tokens in found]
    assert_close(rollout, rolled_out([matrix for matrix, _ in found]).mean(0).reshape(4, 4))
    gradients = [tape.gradient(score, matrix) for score, (matrix, _) in zip(scores, found, strict=True)]
    expected = np.maximum(gradients, 0).mean((0, 1, 2, 3)).reshape(4, 4)
    assert_close(ours, expected - expected.min(), 1e-3)


@pytest.mark.parametrize(("model", "reason"), [(tiny, "has none"), (lambda: SWIN, "in windows")])
def test_other_models_get_a_blank_map_with_the_reason(photo, model, reason):
    for cell in camboard.compare(photo, [model()], methods=["rollout", "legrad"]).cells:
        assert reason in cell.note
        assert not cell.map.any()


def test_a_method_that_one_model_lacks_does_not_take_the_summary(photo_file, tmp_path):
    models, methods = {"cnn": tiny(), "vit": (small_vit(), wide)}, ["rollout", "hirescam"]
    result = camboard.compare(photo_file, models, methods=methods, classes=CLASS)
    said = comparison_section(result, Style())
    assert "By HiResCAM for" in said.summary
    assert "rollout marks what the model attends to" in " ".join(result.notices)
    assert not any("rollout" in block.text and "raise" in block.text for block in said.blocks if block.kind == "text")
    found = " ".join(
        camboard.run_batch([photo_file] * 3, models, tmp_path / "out", methods=methods, classes=CLASS).findings
    )
    assert "HiResCAM maps agree" in found
    assert "All Attention rollout maps of cnn are blank. This method reads" in found
