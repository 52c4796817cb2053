"""`camboard.Recorder` in real trainings."""

import copy
import random
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import ToTensor

import camboard
from camboard.batch.dataset import read_dataset
from tests.helpers.batches import table_in
from tests.helpers.nets import assert_close
from tests.helpers.squares import BLUE, RED, colour_layers, squares

NAMED = {"preprocess": ToTensor(), "labels": ["cat", "dog"]}


@pytest.fixture
def images(tmp_path):
    squares(tmp_path / "images", 4)
    return tmp_path / "images"


def tensors_of(images):
    paths = sorted(images.rglob("*.png"))
    inputs = torch.stack([ToTensor()(Image.open(path)) for path in paths])
    return inputs, torch.tensor([path.parent.name == "dog" for path in paths]).long()


def new_network():
    torch.manual_seed(0)
    features = nn.Conv2d(3, 6, 8, 8), nn.BatchNorm2d(6), nn.ReLU()
    return nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(6, 2))


def train(images, recorder=None):
    """It records under autocast, with a backward pass still to come and the gradients of another pending."""
    network, loader = new_network(), DataLoader(TensorDataset(*tensors_of(images)), 4, shuffle=True)
    optimiser = torch.optim.Adam(network.parameters(), 0.05)
    random.seed(0)
    np.random.seed(0)
    for epoch in range(4):
        for at, (inputs, labels) in enumerate(loader):
            with torch.autocast("cpu"):
                loss = functional.cross_entropy(network(inputs * random.random() + np.random.rand() / 9), labels)
                if recorder and at:
                    recorder.record(network, epoch)
            loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return network


def steps_in(out):
    return read_dataset(out).steps


def test_a_training_is_bit_identical_with_a_recorder(images, tmp_path):
    with warnings.catch_warnings(action="error", category=UserWarning):
        recorded = train(images, camboard.Recorder(images, tmp_path / "out", **NAMED))
    assert recorded.training
    torch.testing.assert_close(recorded.state_dict(), train(images).state_dict(), rtol=0, atol=0)
    assert steps_in(tmp_path / "out") == [0, 1, 2, 3]


def test_each_step_has_the_rows_that_a_batch_gives_for_its_weights_and_nothing_is_traced_again(
    images, tmp_path, passes
):
    network, recorder = colour_layers(RED), camboard.Recorder(images, tmp_path / "out", **NAMED)
    recorder.record(network, 0)
    network.load_state_dict(colour_layers(BLUE).state_dict())
    passes.clear()
    recorder.record(network, 1)
    assert sum(passes) <= 8
    for step, colour in enumerate((RED, BLUE)):
        camboard.run_batch(images, camboard.model(colour_layers(colour), **NAMED), tmp_path / str(step))
        recorded, plain = table_in(tmp_path / "out").query(f"step == {step}"), table_in(tmp_path / str(step))
        assert_close(np.stack(recorded["map"]), np.stack(plain["map"]))


def test_the_report_says_when_the_maps_leave_the_object_and_when_they_settle(images, tmp_path):
    for path in images.rglob("*.png"):
        (mask := tmp_path / "masks" / path.relative_to(images)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(Image.open(path))[..., :2].max(2)).save(mask)
    network = colour_layers(RED)
    recorder = camboard.Recorder(images, tmp_path / "out", masks=tmp_path / "masks", **NAMED)
    for step in range(40):
        network.load_state_dict(colour_layers(RED if step < 25 else BLUE).state_dict())
        recorder.record(network, step)
        if step == 24:
            assert "all have much the same maps as the last" in (said := " ".join(recorder.report().findings))
            assert "off the object" not in said
    said = " ".join(recorder.report().findings)
    assert "From step 25 on, the maps for “cat” move off the object." in said
    assert "“dog” move off" not in said
    assert "The maps settle at step 25." in said


def test_a_failed_write_loses_only_its_step_and_a_resumed_run_goes_on(images, tmp_path, monkeypatch):
    network, out = colour_layers(RED), tmp_path / "out"
    recorder = camboard.Recorder(images, out, **NAMED)
    for step in (0, 1):
        recorder.record(network, step)
    with monkeypatch.context() as patch:
        patch.setattr("os.replace", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            recorder.record(network, 2)
    assert steps_in(out) == [0, 1]
    camboard.Recorder(images, out, **NAMED).record(colour_layers(BLUE), 2)
    assert steps_in(out) == [0, 1, 2]
    with pytest.warns(UserWarning, match="That recording is kept"):
        camboard.Recorder(images, out, **NAMED).record(network, 0)
    assert (steps_in(out), steps_in(out / "earlier-1")) == ([0], [0, 1, 2])


def test_a_recording_and_a_batch_never_overwrite_one_another(images, tmp_path):
    model = camboard.model(colour_layers(RED), **NAMED)
    camboard.run_batch(images, model, tmp_path / "batch")
    camboard.Recorder(images, tmp_path / "recording", **NAMED).record(colour_layers(RED), 0)
    with pytest.raises(camboard.InputError, match="force"):
        camboard.Recorder(images, tmp_path / "batch", **NAMED).record(colour_layers(RED), 0)
    with pytest.raises(camboard.InputError, match="force"):
        camboard.run_batch(images, model, tmp_path / "recording")
    assert steps_in(tmp_path / "recording") == [0]


def test_only_the_first_rank_writes(images, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    camboard.Recorder(images, tmp_path / "out", **NAMED).record(colour_layers(RED), 0)
    assert not (tmp_path / "out").exists()


def test_a_tensorboard_writer_gets_each_image_at_each_step(images, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path / "logs") as writer:
        recorder = camboard.Recorder(images, tmp_path / "out", writer=writer, **NAMED)
        for step, colour in enumerate((RED, BLUE)):
            recorder.record(colour_layers(colour), step)
    events = EventAccumulator(str(tmp_path / "logs")).Reload()
    assert len(events.Tags()["images"]) == 8
    for name, is_same in (("cat/0.png", False), ("dog/4.png", True)):
        first, second = events.Images(f"camboard/{name}")
        assert (first.encoded_image_string == second.encoded_image_string) is is_same


def test_keras_trains_as_it_does_without_the_callback(images, tmp_path):
    import keras
    import tensorflow as tf

    inputs, labels = tensors_of(images)

    def fitted(callbacks):
        keras.utils.set_random_seed(0)
        layers = keras.layers
        features = layers.RandomFlip(), layers.Conv2D(6, 8, 8), layers.BatchNormalization(), layers.ReLU()
        head = layers.GlobalAveragePooling2D(), layers.Dropout(0.2), layers.Dense(2, "softmax")
        network = keras.Sequential([keras.Input((64, 96, 3)), *features, *head])
        network.compile("adam", "sparse_categorical_crossentropy")
        data = tf.data.Dataset.from_tensor_slices((inputs.permute(0, 2, 3, 1).numpy(), labels.numpy()))
        data = data.shuffle(8).map(lambda x, y: (tf.image.random_brightness(x, 0.2), y)).batch(4)
        for epochs in (2, 1):  # as for fine-tuning
            network.fit(data, epochs=epochs, callbacks=callbacks, verbose=0)
        return network.get_weights()

    writer = tf.summary.create_file_writer(str(tmp_path / "logs"))
    recorder = camboard.Recorder(images, tmp_path / "out", preprocess="unit", labels=["cat", "dog"], writer=writer)
    for ours, theirs in zip(fitted([recorder.keras_callback()]), fitted([]), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert steps_in(tmp_path / "out") == [0, 1, 2, 3]
    assert "The maps over the training" in (tmp_path / "out/report.html").read_text()
    writer.flush()
    assert b"camboard/cat/0.png" in next((tmp_path / "logs").iterdir()).read_bytes()


def test_lightning_trains_as_it_does_without_the_callback(images, tmp_path):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = new_network()

        def forward(self, x):
            return self.network(x)

        def training_step(self, batch):
            return functional.cross_entropy(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.05)

    def fitted(callbacks):
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", callbacks=callbacks, **quiet)
        trainer.fit(module := Module(), DataLoader(TensorDataset(*tensors_of(images)), 4, shuffle=True))
        return module.state_dict()

    callback = camboard.Recorder(images, tmp_path / "out", **NAMED).lightning_callback()
    torch.testing.assert_close(fitted([callback]), fitted([]), rtol=0, atol=0)
    assert steps_in(tmp_path / "out") == [0, 1, 2, 3]


def test_a_second_training_is_not_joined_to_the_first(images, tmp_path):
    recorder = camboard.Recorder(images, out := tmp_path / "out", **NAMED)
    for step in (8, 16, 24):
        recorder.record(colour_layers(RED), step)
    with pytest.warns(UserWarning, match="That recording is kept"):
        recorder.record(colour_layers(BLUE), 6)
    assert (steps_in(out), steps_in(out / "earlier-1")) == ([6], [8, 16, 24])


def test_a_loaders_own_generator_and_weights_that_eval_merges_are_left_as_found(images, tmp_path):
    class Merging(nn.Linear):
        def train(self, mode=True):
            self.weight.data += 1234.5 * (self.training - mode)
            return super().train(mode)

    generator, network = torch.Generator().manual_seed(0), new_network()
    network[-1] = Merging(6, 2)
    before = copy.deepcopy(network.state_dict()), generator.get_state()
    loader = DataLoader(TensorDataset(*tensors_of(images)), 4, shuffle=True, generator=generator)
    camboard.Recorder(loader, tmp_path / "out", labels=["cat", "dog"]).record(network, 0)
    torch.testing.assert_close((network.state_dict(), generator.get_state()), before, rtol=0, atol=0)


def test_the_observers_of_quantisation_and_a_count_of_passes_are_left_as_found(images, tmp_path):
    from torch.ao import quantization

    def count(module, _):
        module.passes += 1

    network = nn.Sequential(quantization.QuantStub(), *new_network())
    network.qconfig, network.passes = quantization.get_default_qat_qconfig("x86"), 0
    quantization.prepare_qat(network, inplace=True).register_forward_pre_hook(count)
    recorder = camboard.Recorder(images, tmp_path / "out", **NAMED)
    network(tensors_of(images)[0] * 1.5)
    before = copy.deepcopy(network.state_dict())
    recorder.record(network, 0)
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)
    assert network.passes == 1
