"""Which layers lie over the image, and how their tokens and axes are placed on it."""

import pytest
import timm
import torch
from torch import nn

import camboard
from camboard import InputError
from camboard.models.tracing.structure import ONLY_SCORES
from tests.helpers.explaining import one_map
from tests.helpers.nets import MOBILENET, assert_close, settled, to_tensor
from tests.helpers.recipes import Step


@pytest.mark.parametrize(
    ("name", "options", "size", "skip"),
    [
        ("vit_tiny_patch16_224", {"reg_tokens": 4}, (32, 32), 5),  # 1 + 4 + 4 tokens is a square
        ("deit_tiny_distilled_patch16_224", {}, (48, 48), 2),
        ("vit_tiny_patch16_224", {}, (32, 128), 1),  # 16 patches that are not 4 × 4
        ("vit_tiny_patch16_224", {"class_token": False, "global_pool": "avg"}, (64, 32), 0),
    ],
)
def test_tokens_are_placed_by_experiment(photo, name, options, size, skip):
    torch.manual_seed(0)
    model = timm.create_model(name, img_size=size, depth=2, num_classes=3, **options).eval()
    cell = camboard.compare(photo, [model]).cell()
    seen = []
    with model.blocks[1].norm1.register_forward_hook(lambda _, __, out: seen.append(out)):
        score = model(torch.tensor(cell.input.tensor)[None])[0, cell.class_index]
    assert cell.layer == "blocks.1.norm1"
    for ours, tokens in ((cell.activation, seen[0]), (cell.gradient, torch.autograd.grad(score, seen[0])[0])):
        assert_close(ours, tokens[0, skip:].T.reshape(-1, size[0] // 16, size[1] // 16).detach().numpy())


def test_a_cube_may_be_channels_last(photo):
    last = Step(lambda x: x.permute(0, 2, 3, 1))
    model = settled(
        nn.Sequential(nn.Conv2d(3, 16, 2, 2), last, nn.GELU(), Step(lambda x: x.mean((1, 2))), nn.Linear(16, 2))
    )
    conv, permuted = camboard.compare(photo, [(model, to_tensor)], ["0", "1"]).cells
    assert_close(permuted.activation, conv.activation)


def test_shuffled_tokens_are_not_offered(photo):
    order = torch.randperm(64, generator=torch.Generator().manual_seed(0))
    steps = [Step(lambda x: x.flatten(2).transpose(1, 2)), Step(lambda x: x[:, order]), Step(lambda x: x.mean(1))]
    model = settled(nn.Sequential(nn.Conv2d(3, 5, 4, 4), *steps, nn.Linear(5, 2)))
    assert one_map(photo, model, "1").map.shape == (8, 8)
    with pytest.raises(InputError, match="not laid out over the image"):
        one_map(photo, model, "2")


def test_layers_after_pooling_are_not_offered(photo):
    with pytest.raises(InputError, match=r"not laid out over the image.*blocks\.6"):
        camboard.compare(photo, [MOBILENET], "conv_head")


class FramesThenLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.frame, self.lstm = nn.Conv2d(3, 8, 3, 2, 1), nn.LSTM(8, 3, batch_first=True)

    def forward(self, x):
        return self.lstm(self.frame(x.reshape(-1, 3, 32, 32)).relu().mean((2, 3)).view(len(x), 4, 8))[0][:, -1]


def test_the_steps_of_an_lstm_are_never_a_grid():
    for seed in range(40):
        torch.manual_seed(seed)
        result = camboard.compare(torch.rand(1, 12, 32, 32), [FramesThenLSTM().eval()], methods="gradcam")
        assert [(cell.layer, cell.note) for cell in result.cells] == [("input", ONLY_SCORES)]


class Queries(nn.Module):
    """Five queries of 32 features read the patches. On an input of 32 × 64, the features could pass for 4 × 8."""

    def __init__(self):
        super().__init__()
        self.patches, self.queries, self.head = nn.Conv2d(3, 32, 16, 16), torch.randn(1, 5, 32), nn.Linear(32, 3)
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(32, 2, 32, batch_first=True), 3)

    def forward(self, x):
        return self.head(self.decoder(self.queries, self.patches(x).flatten(2).transpose(1, 2)).mean(1))


def test_the_features_of_a_narrow_transformer_are_never_a_grid():
    for seed in range(30):
        torch.manual_seed(seed)
        [run] = camboard.compare(torch.rand(1, 3, 32, 64), [Queries().eval()]).runs.values()
        assert [layer.name for layer in run.structure.layers] == ["patches"]
