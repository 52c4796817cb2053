"""Splitting a map into its channels."""

import torch

import camboard
from camboard.channels import channels_of
from camboard.methods import METHODS
from tests.helpers.explaining import one_map
from tests.helpers.nets import assert_close, gradcam_by_hand, tiny, to_tensor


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
