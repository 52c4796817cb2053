"""An untrained last layer is told from its weights, and one that had any training is never taken for it."""

import keras
import numpy as np
import pytest
import timm
import torch
from torch import nn

import camboard
from camboard.models.initialisers import answers_beyond_chance, training_of
from camboard.report.sections.predictions import guessing_models, prediction_sentences
from tests.helpers.nets import RESNET, pretrained

STARTS = {
    "default": lambda layer: None,
    "glorot": lambda layer: nn.init.xavier_uniform_(layer.weight),
    "timm": lambda layer: (nn.init.trunc_normal_(layer.weight, std=0.02), nn.init.zeros_(layer.bias)),
    "he": lambda layer: (nn.init.kaiming_normal_(layer.weight), nn.init.zeros_(layer.bias)),
    "zeros": lambda layer: (nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)),
}


def training(*layers):
    return training_of([[one.detach().float().numpy() for one in layer.parameters()] for layer in layers], True)


def looks_untrained(layer):
    return training(layer) == "untrained"


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize(("inputs", "outputs"), [(512, 1), (512, 2), (192, 3), (84, 10)])
def test_every_start_is_found_and_none_after_a_little_training(start, inputs, outputs):
    for seed in range(8):
        torch.manual_seed(seed)
        STARTS[start](layer := nn.Linear(inputs, outputs))
        assert looks_untrained(layer)
        features, wanted = torch.randn(32, inputs).relu(), torch.randn(32, outputs)
        optimiser = torch.optim.Adam(layer.parameters(), 1e-3)
        for _ in range(5):
            optimiser.zero_grad()
            nn.functional.mse_loss(layer(features), wanted).backward()
            optimiser.step()
        assert not looks_untrained(layer)


def test_a_small_layer_is_judged_with_the_one_before_it():
    torch.manual_seed(0)
    hidden, last = nn.Linear(512, 16), nn.Linear(16, 2)
    assert training(hidden, last) == "untrained"
    hidden.weight.data += 1e-4
    assert training(hidden, last) == "unclear"
    nn.init.zeros_(last.bias)
    assert training(hidden, last) == "untrained"


def test_normal_weights_under_a_random_bias_get_no_verdict(photo):
    torch.manual_seed(0)
    network = pretrained(RESNET)
    network.fc = nn.Linear(512, 2)
    nn.init.kaiming_normal_(network.fc.weight)
    evidence = camboard.assess(photo, network, layers="last")
    assert not evidence.ranked
    assert "cannot be told from random ones" in repr(evidence)
    nn.init.uniform_(network.fc.weight, -0.15, 0.15)
    assert training(network.fc) == "unclear"
    network.fc.bias.data = torch.tensor([1e-3, -1e-3])  # as a fine-tuning leaves one that began at zero
    assert training(network.fc) == "trained"


def test_half_precision_hides_nothing():
    torch.manual_seed(0)
    assert looks_untrained(nn.Linear(512, 2).half())
    assert looks_untrained(nn.Linear(512, 2).bfloat16())


def test_trained_weights_under_a_bias_of_zero_are_not_accused():
    rows = pretrained(RESNET).fc.weight.detach().numpy()
    for some in (rows, rows[[281, 967]], rows[:10]):
        assert training_of([[some, 0 * some[:, 0]]], outputs_first=True) == "trained"


def test_a_checkpoint_that_was_saved_untrained_is_named_everywhere(photo, tmp_path):
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=2)
    torch.save(network.state_dict(), tmp_path / "best.pt")
    model = camboard.model(f"timm:resnet18@{tmp_path / 'best.pt'}", labels=["bird", "dog"], name="mine")
    result = camboard.compare(photo, model, "last")
    assert guessing_models(result)["mine"].startswith("The last layer of mine (fc) is untrained")
    assert next(prediction_sentences(result)).startswith("mine answers “")
    [warning] = camboard.diagnose(photo, network.eval(), 2).warnings
    assert (warning.kind, warning.where) == ("untrained", ("fc",))


def test_a_keras_head_is_found_too(photo):
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(128, 3), keras.layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((16, 16, 3)), *layers, keras.layers.Dense(2, "softmax", name="head")])
    assert camboard.compare(photo, model).model_runs[0].untrained_head == "head"
    model.layers[-1].bias.assign([0.3, -0.3])
    model.layers[-1].kernel.assign(1.2 * model.layers[-1].kernel)
    assert camboard.compare(photo, model).model_runs[0].untrained_head is None


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("start", [nn.init.xavier_normal_, nn.init.kaiming_normal_, nn.init.orthogonal_])
def test_a_normal_start_under_the_default_bias_is_hardly_ever_called_trained(start, outputs):
    torch.manual_seed(0)
    layers = [nn.Linear(512, outputs) for _ in range(200)]
    for layer in layers:
        start(layer.weight)
    assert sum(training(layer) == "trained" for layer in layers) <= 2


class Cosine(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(512, 2, bias=False)

    def forward(self, x):
        return 30 * nn.functional.linear(nn.functional.normalize(x), nn.functional.normalize(self.fc.weight))


def with_a_prior():
    nn.init.constant_((layer := nn.Linear(512, 1)).bias, -2.2)
    return layer


@pytest.mark.parametrize(
    ("head", "name"),
    [
        (with_a_prior, "fc"),
        (Cosine, "fc.fc"),
        (lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(512, 2)), "fc"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(512, 2)), "fc"),
    ],
)
def test_an_unusual_head_that_was_never_trained_is_found(photo, head, name):
    torch.manual_seed(0)
    network = pretrained(RESNET)
    network.fc = head()
    model = camboard.model(network, task="classification")
    assert camboard.compare(photo, model, "last").model_runs[0].untrained_head == name
    for weight in network.fc.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    assert camboard.compare(photo, model, "last").model_runs[0].untrained_head is None


@pytest.mark.parametrize(("outputs", "limit"), [(1, 0.1), (2, 0.05), (1, (12 / 513) ** 0.5)])
def test_a_uniform_draw_with_a_limit_of_ones_own_is_not_called_trained(outputs, limit):
    torch.manual_seed(0)
    nn.init.uniform_((layer := nn.Linear(512, outputs)).weight, -limit, limit)
    assert training(layer) == "unclear"


def test_a_last_layer_is_not_accused_if_the_one_before_shows_a_little_training():
    torch.manual_seed(0)
    hidden, last = nn.Linear(512, 256), nn.Linear(256, 1)
    assert training(hidden, last) == "untrained"
    hidden.weight.data += 5e-4 * torch.randn_like(hidden.weight).sign()
    assert training(hidden, last) == "unclear"


def test_a_bias_that_was_set_by_hand_proves_no_training():
    torch.manual_seed(0)
    nn.init.normal_((layer := with_a_prior()).weight, std=0.01)
    assert training(layer) == "unclear"


def test_a_default_head_that_training_has_rounded_off_is_told_from_a_normal_draw():
    torch.manual_seed(0)
    moved, drawn = ([nn.Linear(192, 3) for _ in range(100)] for _ in range(2))
    for one, other in zip(moved, drawn, strict=True):
        one.weight.data = 0.85 * one.weight.data + 0.028 * torch.randn(3, 192)
        nn.init.normal_(other.weight, std=0.05)
    assert sum(training(one) == "trained" for one in moved) > 50
    assert sum(training(one) == "trained" for one in drawn) <= 1


def test_weights_that_look_like_noise_are_trained_if_they_line_up_with_the_features(photo):
    torch.manual_seed(0)
    network, seen = pretrained(RESNET), []
    network.fc = nn.Linear(512, 1)
    nn.init.normal_(network.fc.weight, std=0.02)
    nn.init.zeros_(network.fc.bias)
    network.fc.register_forward_pre_hook(lambda layer, given: seen.append(given[0].detach()[0]))
    model = camboard.model(network, task="classification")
    assert camboard.compare(photo, model, "last").model_runs[0].untrained_head == "fc"
    direction = seen[-1] - seen[-1].mean()
    network.fc.weight.data = 0.9 * network.fc.weight.data + 0.008 * direction / direction.std()
    assert training(network.fc) == "untrained"
    assert camboard.compare(photo, model, "last").model_runs[0].untrained_head is None


def test_random_weights_never_answer_beyond_chance():
    generator = np.random.default_rng(0)
    features = generator.exponential(size=192)
    for outputs, low in ((1, -1), (3, 0), (100, -1)):
        draws = (generator.uniform(low, 1, (outputs, 192)) for _ in range(500))
        assert not any(answers_beyond_chance(rows, features) for rows in draws)


@pytest.mark.parametrize(
    "start",
    [
        lambda weight: nn.init.kaiming_normal_(weight, mode="fan_out"),
        lambda weight: nn.init.xavier_normal_(weight, nn.init.calculate_gain("relu")),
        lambda weight: nn.init.xavier_normal_(weight, nn.init.calculate_gain("tanh")),
    ],
)
def test_one_logit_with_large_normal_weights_is_not_called_trained(start):
    torch.manual_seed(0)
    layers = [nn.Linear(512, 1) for _ in range(200)]
    for layer in layers:
        start(layer.weight)
    assert sum(training(layer) == "trained" for layer in layers) <= 2


def test_weights_from_0_to_1_are_untrained():
    torch.manual_seed(0)
    nn.init.uniform_((layer := nn.Linear(512, 2)).weight)
    assert looks_untrained(layer)


def test_one_logit_that_is_taken_for_a_value_gets_no_verdict_on_random_weights(photo):
    torch.manual_seed(2)
    network = pretrained(RESNET)
    network.fc = nn.Linear(512, 1)
    nn.init.kaiming_normal_(network.fc.weight)
    assert "cannot be told from random ones" in repr(camboard.assess(photo, network, layers="last"))


@pytest.mark.parametrize(
    ("bias", "found"), [(0, "untrained"), (0.1, "unclear"), (-2.197, "unclear"), (-0.0137, "trained")]
)
def test_the_one_bias_of_a_small_keras_head_shows_its_training(bias, found):
    kernel = np.random.default_rng(0).uniform(-1, 1, (32, 1)).astype(np.float32) * (6 / 33) ** 0.5
    assert training_of([[kernel, np.array([bias], np.float32)]], outputs_first=False) == found
