"""Default layers, and where their maps lie, in models written by hand."""

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.nn import functional

import camboard
from camboard import InputError
from tests.helpers.nets import Tiny, Wrapped, assert_close, by_hand, gradcam_by_hand, settled, tiny, to_tensor
from tests.helpers.recipes import Step


class Net(nn.Module):
    def __init__(self, forward, **modules):
        super().__init__()
        self.run = forward
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.run(self, x)


def compare(photo, model, *layers, **options):
    return camboard.compare(photo, [(settled(model), to_tensor)], layers, classes=1, **options)


def names(result):
    return [cell.layer for cell in result.cells]


def conv(channels_in=6, channels=6, stride=1):
    return nn.Conv2d(channels_in, channels, 3, stride, 1)


def pooled(m, maps):
    return m.head(maps.mean((2, 3)))


@pytest.mark.parametrize(
    ("last", "name"),
    [
        (lambda m, f: functional.relu(m.side(f) + f), "relu(side)"),
        (lambda m, f: f * m.side(f)[:, :1].sigmoid(), "mul(side)"),
    ],
)
def test_a_stage_ends_where_its_paths_have_joined(photo, last, name):
    model = Net(lambda m, x: pooled(m, last(m, m.stem(x))), stem=conv(3, 6, 2), side=conv(), head=nn.Linear(6, 3))
    gradcam, ablation = compare(photo, model, methods=["gradcam", "ablationcam"]).cells
    maps = last(model, model.stem(to_tensor(photo)[None]))[0].detach().numpy()
    weights = model.head.weight[1].detach().numpy()
    assert gradcam.layer == name
    assert_close(gradcam.map, np.tensordot(weights, maps, 1) / 256)
    assert_close(
        ablation.channel_weights, weights * maps.mean((1, 2)) / abs(gradcam.capture.prediction.logits[1]), 1e-3
    )


def test_a_functional_relu_can_be_chosen(photo):
    model = Net(
        lambda m, x: pooled(m, m.b(m.a(x).relu()).relu()), a=conv(3, 6, 2), b=conv(stride=2), head=nn.Linear(6, 3)
    )
    result = compare(photo, model)
    assert names(result) == ["a", "b"]
    assert_close(compare(photo, model, "relu(b)").cell().activation, np.maximum(result.cell().activation, 0))


def test_a_decoder_that_the_score_ignores_is_no_stage(photo):
    def forward(m, x):
        deep = m.b(m.a(x))
        return pooled(m, deep), m.mask(functional.interpolate(deep, scale_factor=2))

    model = Net(forward, a=conv(3, 6, 2), b=conv(stride=2), mask=conv(), head=nn.Linear(6, 3))
    assert names(compare(photo, model)) == ["a", "b"]


def test_the_stages_end_at_the_feature_map_that_the_head_reads(photo):
    trunk = timm.create_model("resnet10t", features_only=True)
    model = Net(lambda m, x: pooled(m, m.trunk(x)[-2]), trunk=trunk, head=nn.Linear(256, 3))
    assert names(compare(photo, model))[-2:] == ["trunk.layer2", "trunk.layer3"]


def test_each_branch_of_an_ensemble_is_shown_and_said_to_be_one(photo):
    result = compare(photo, Net(lambda m, x: m.a(x) + m.b(x), a=Tiny(), b=Tiny()))
    assert names(result) == ["a.deep", "b.deep"]
    assert "parallel branches" in result.notices[0]


def test_a_mirrored_pass_is_mirrored_back(photo):
    model = Net(lambda m, x: m.net(x) + m.net(x.flip(3)), net=Tiny())
    plain, mirrored = compare(photo, model).cells
    assert_close(plain.map, gradcam_by_hand(model.net, to_tensor(photo), 1))
    assert_close(mirrored.map, gradcam_by_hand(model.net, to_tensor(photo).flip(2), 1)[:, ::-1])


def test_a_live_model_is_surveyed_again_when_its_switch_changes(photo):
    model = Net(lambda m, x: m.net(x.flip(3) if m.mirror else x), net=Tiny())
    for mirror in (False, True):
        model.mirror = mirror
        cell = compare(photo, model).cell()
    assert_close(cell.map, gradcam_by_hand(model.net, to_tensor(photo).flip(2), 1)[:, ::-1])


def test_a_transposed_input_is_turned_back(photo):
    model = nn.Sequential(Step(lambda x: x.transpose(2, 3)), tiny()[0])
    cell = camboard.compare(photo, [(model, lambda image: to_tensor(image, (48, 24)))], classes=1).cell()
    assert_close(cell.map, gradcam_by_hand(model[1], to_tensor(photo, (48, 24)).transpose(1, 2), 1).T)


def test_padding_inside_the_model_widens_the_frame(photo):
    cell = compare(photo, nn.Sequential(nn.ZeroPad2d((0, 0, 0, 32)), Tiny())).cell()
    assert list(vars(cell.frame).values()) == pytest.approx([0, 0, 1, 2], abs=0.02)


def test_a_scrambled_input_gives_no_map_of_a_layer(photo):
    order = torch.randperm(32 * 32, generator=torch.Generator().manual_seed(0))
    result = compare(photo, nn.Sequential(Step(lambda x: x.flatten(2)[..., order].view(x.shape)), Tiny()))
    assert [(cell.layer, cell.method) for cell in result.cells] == [("input", "occlusion")]


def test_a_fixed_filter_before_the_first_kernel_is_no_obstacle(photo):
    edges = Step(lambda x: (x - functional.avg_pool2d(x, 3, 1, 1)).abs())
    model = nn.Sequential(edges, tiny()[0])
    cell = camboard.compare(photo, [(model, to_tensor)], classes=1).cell()
    assert cell.layer == "1.deep"
    assert_close(cell.activation, by_hand(model[1], edges(to_tensor(photo)[None])[0], 1)["deep"][0])


def test_tokens_are_placed_when_the_batch_comes_second(photo):
    def forward(m, x):
        tokens = m.patches(x).flatten(2).permute(2, 0, 1)
        return m.head(m.blocks(torch.cat([torch.zeros_like(tokens[:1]), tokens]))[0])

    torch.manual_seed(0)
    blocks = nn.Sequential(*(nn.TransformerEncoderLayer(16, 2, 32, norm_first=True) for _ in range(2)))
    model = Net(forward, patches=nn.Conv2d(3, 16, 4, 4), blocks=blocks, head=nn.Linear(16, 3)).eval()
    cell, ablation = camboard.compare(photo, [(model, to_tensor)], methods=["gradcam", "ablationcam"]).cells[-2:]
    seen = []
    with blocks[1].norm1.register_forward_hook(lambda _, __, out: seen.append(out)):
        score = model(to_tensor(photo)[None])[0, cell.class_index]
    assert cell.layer == "blocks.1.norm1"
    assert_close(cell.gradient, torch.autograd.grad(score, seen[0])[0][1:, 0].T.reshape(16, 8, 8).numpy())
    assert ablation.map.any()


@pytest.mark.parametrize("seed", range(3))
def test_a_hugging_face_swin_gives_a_map_for_each_stage(photo, seed):
    from transformers import SwinConfig, SwinForImageClassification

    torch.manual_seed(seed)
    config = SwinConfig(image_size=64, embed_dim=16, depths=[2, 2, 2], num_heads=[1, 2, 2], window_size=4)
    result = camboard.compare(photo, [camboard.model(SwinForImageClassification(config), preprocess="unit,size=64")])
    layers = next(iter(result.runs.values())).structure.layers
    assert [cell.map.shape for cell in result.cells] == [(16, 16), (8, 8), (4, 4)]
    assert not [layer.name for layer in layers if layer.layout.extra_tokens or "position_bias" in layer.name]


def test_a_projection_and_the_logits_made_of_it_are_not_guessed_between(photo):
    model = Wrapped(lambda z, _: (model.top(z) / 2, z))
    model.top = nn.Linear(5, 3)
    with pytest.raises(InputError, match="2 outputs"):
        compare(photo, model)


def small_vit():
    return timm.create_model("vit_tiny_patch16_224", img_size=32, patch_size=4, depth=4, num_classes=5)


class Ensemble(nn.Module):
    def __init__(self, a, b):
        super().__init__()
        self.a, self.b = a, b

    def forward(self, x):
        return self.a(x) + self.b(x)


@pytest.mark.parametrize(("other", "its_end"), [(Tiny, "a.deep"), (small_vit, "a.blocks.3.norm1")])
def test_a_network_beside_a_transformer_is_a_branch_of_its_own(photo, other, its_end):
    torch.manual_seed(0)
    result = compare(photo, Ensemble(other(), small_vit()))
    assert [cell.layer for cell in result.cells] == [its_end, "b.blocks.3.norm1"]
    assert "has parallel branches" in " ".join(result.notices)


def test_a_transformer_that_reorders_its_tokens_says_that_only_early_layers_are_drawn(photo):
    torch.manual_seed(0)
    network, order = small_vit(), torch.cat([torch.zeros(1).long(), 1 + torch.randperm(64)])
    assert "only early layers" not in " ".join(compare(photo, network).notices)
    network = small_vit()
    network.blocks.insert(0, Step(lambda x: x[:, order]))
    assert "only early layers" in " ".join(compare(photo, network).notices)
