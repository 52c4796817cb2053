"""Splitting a map into its channels."""

import keras
import pytest
import torch

import camboard
from camboard import InputError
from camboard.channels import channels_of
from camboard.methods import METHODS
from tests.helpers.explaining import one_map
from tests.helpers.nets import RESNET, VIT, assert_close, gradcam_by_hand, pretrained, tiny, to_tensor


def test_channels_add_up_to_the_map(photo):
    for cell in camboard.compare(
        photo, [tiny()], "inner", [name for name, one in METHODS.items() if not (one.reads or one.inside)]
    ).cells:
        channels = channels_of(cell)
        assert_close(channels.without(()), cell.map)
        assert channels.has_weights == (
            cell.method not in ("hirescam", "attendedcam", "layercam", "gradcam-elementwise")
        )


def test_dead_negative_and_carrying_channels_are_counted(photo):
    model = tiny()[0]
    model.deep[0].bias.data = torch.tensor([-99.0] * 2 + [5.0] * 8)
    model.head.weight.data[1] = torch.tensor([1, 1, 100, 0.1, 0.1, 0.1, 0.1, -1, -1, -1])
    cell = one_map(photo, model, "deep")
    channels = channels_of(cell)
    assert (channels.dead.sum(), channels.negative.sum(), channels.carriers, channels.strongest[0]) == (2, 3, 1, 2)
    model.head.weight.data[1, 2] = 0
    assert_close(channels.without([2]), gradcam_by_hand(model, to_tensor(photo), 1))


def test_on_signed_activations_a_supporter_never_counts_against(photo):
    cell = camboard.compare(photo, "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k", "last", "gradcam").cell()
    added = (cell.channel_weights[:, None, None] * cell.activation)[:, cell.map > 0].sum(1)
    assert ((cell.channel_weights < 0) & (added > 0)).any()
    assert channels_of(cell).negative.tolist() == (added < 0).tolist()


def test_a_share_is_what_switching_the_channel_off_takes_from_the_drawn_map(photo):
    network = pretrained(RESNET)
    cell = camboard.compare(photo, network, "layer4").cell()
    channels, drawn = channels_of(cell), cell.map.clip(0).sum()
    for count in (1, channels.carriers - 1, channels.carriers):
        network.fc.weight.data[:, channels.strongest[:count]] = 0
        lost = 1 - camboard.compare(photo, network, "layer4", classes=cell.class_index).cell().map.clip(0).sum() / drawn
        assert channels.carried[count - 1] == pytest.approx(lost, abs=1e-4)
        assert (lost >= 0.9) == (count == channels.carriers)
    assert channels.shares[channels.strongest[0]] == pytest.approx(channels.carried[0])


def test_a_channel_raises_the_classes_that_weigh_it_most_and_fires_on_its_patch():
    result = camboard.compare("sample:cat-and-coffee", RESNET, "layer4", classes="espresso")
    index, labels = channels_of(result.cell()).strongest[0], result.model_runs[0].labels
    found = camboard.channel(result, index, images=["sample:rocket", "sample:coffee", "sample:cat"])
    assert list(found.classes) == [
        labels.title(at) for at in pretrained(RESNET).fc.weight[:, index].topk(5)[1].tolist()
    ]
    coffee = camboard.compare("sample:coffee", RESNET, "layer4").cell()
    assert (found.patches[0].image, found.searched) == ("coffee.png", 3)
    assert found.patches[0].strength == pytest.approx(coffee.activation[index].max(), rel=1e-4)
    with pytest.raises(InputError, match="numbers 0 to 511"):
        camboard.channel(result, 512)


@pytest.mark.parametrize(
    ("name", "layer", "before", "mean"),
    [
        (RESNET, "layer3.1.bn2", "layer2", lambda output: output[0, 7].mean()),
        (VIT, "blocks.5.norm1", "blocks.3", lambda output: output[0, 1:, 7].mean()),
    ],
)
def test_a_channel_as_the_target_has_autograds_gradient(photo, name, layer, before, mean):
    network, kept = pretrained(name), {}
    found = camboard.channel(camboard.compare(photo, network, layer, "gradcam"), 7)
    cell = camboard.compare(photo, network, before, "gradcam", target=found.target).cell()
    network.get_submodule(before).register_forward_hook(lambda _, given, output: kept.update(before=output))
    network.get_submodule(layer).register_forward_hook(lambda _, given, output: kept.update(mean=mean(output)))
    network(torch.tensor(cell.input.tensor)[None].requires_grad_())
    [[gradient]] = torch.autograd.grad(kept["mean"] * found.sign, kept["before"])
    assert cell.value == pytest.approx(kept["mean"].item() * found.sign, abs=1e-4)
    assert_close(cell.gradient, (gradient if name == RESNET else gradient[1:].T.reshape(-1, 14, 14)).numpy())


def test_a_keras_channel_as_the_target_is_explained_up_to_its_own_layer(photo):
    layers = [keras.layers.Conv2D(8, 3, 2, activation="relu", name=name) for name in ("one", "two", "three")]
    head = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((64, 64, 3)), keras.layers.Rescaling(1 / 255), *layers, *head])
    cell = (result := camboard.compare(photo, model, "two")).cell()
    found = camboard.channel(result, index := int(cell.activation.sum((1, 2)).argmax()))
    maps = camboard.compare(photo, model, target=found.target)
    assert [one.layer for one in maps.cells] == ["one", "two"]
    assert_close(maps.cell().map, cell.activation[index] / cell.map.size)
