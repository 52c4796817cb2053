"""Hugging Face models whose files are only partly there, in a folder or in the hub's cache."""

import shutil
from pathlib import Path

import pytest
import transformers

import camboard
from camboard import InputError
from camboard.models.backends.pytorch import hugging_face
from camboard.models.loading.spec import parse_spec

SPEC = "hf:someone/clip"


def save_small_model(family, folder):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        text_config={**sizes, "vocab_size": 8}, vision_config={**sizes, "image_size": 224, "patch_size": 32}
    )
    getattr(transformers, f"{family}Model")(config).save_pretrained(folder)
    getattr(transformers, f"{family}ImageProcessor")().save_pretrained(folder)


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_a_text_is_refused_without_the_tokenizers_files(photo, tmp_path, family):
    save_small_model(family, tmp_path)
    with pytest.raises(InputError, match=r"tokenizer.*\(model, processor\)"):
        camboard.compare(photo, [transformers.AutoModel.from_pretrained(tmp_path)], text=["a cat", "a cup"])


class Hub:
    """One published model, and a cache that holds some of its files."""

    def __init__(self, folder):
        self.published, self.is_reachable, self.downloads = folder / "published", True, 0
        save_small_model("CLIP", self.published)
        words = ["<|startoftext|>", "a</w>", "b</w>", "<|endoftext|>"]
        transformers.CLIPTokenizer({word: at for at, word in enumerate(words)}, []).save_pretrained(self.published)
        home = folder / "models--someone--clip"
        self.cached = home / "snapshots/abc"
        self.cached.mkdir(parents=True)
        (home / "refs").mkdir()
        (home / "refs/main").write_text("abc")

    def cache(self, patterns):
        for file in (file for pattern in patterns for file in self.published.glob(pattern)):
            shutil.copy(file, self.cached)

    def snapshot_download(self, _, allow_patterns, **__):
        self.downloads += 1
        self.cache(allow_patterns if self.is_reachable else ())
        return self.cached

    def list_repo_files(self, _):
        if not self.is_reachable:
            raise OSError("Name or service not known")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path)
    monkeypatch.setattr(hugging_face.constants, "HF_HUB_CACHE", tmp_path)
    monkeypatch.setattr(hugging_face, "snapshot_download", hub.snapshot_download)
    monkeypatch.setattr(hugging_face, "list_repo_files", hub.list_repo_files)
    hub.cache(["config.json", "model.safetensors"])  # as AutoModel.from_pretrained leaves it
    return hub


@pytest.mark.parametrize("also", [[], ["preprocessor*"], ["tokenizer*"], ["preprocessor*", "tokenizer_config.json"]])
def test_a_partly_cached_model_is_completed_once(hub, also):
    hub.cache(also)
    folder, downloads = hugging_face.fetch(parse_spec(SPEC)), hub.downloads
    assert {file.name for file in Path(folder).iterdir()} == {file.name for file in hub.published.iterdir()}
    assert (hugging_face.fetch(parse_spec(SPEC)), hub.downloads) == (folder, downloads)


def test_a_partly_cached_model_blames_the_connection_and_then_reads_texts(photo, hub):
    hub.is_reachable = False
    with pytest.raises(InputError, match="Check the connection"):
        camboard.compare(photo, [SPEC], text="a")
    hub.is_reachable = True
    assert camboard.compare(photo, [SPEC], text="a").cell().label == "a"
