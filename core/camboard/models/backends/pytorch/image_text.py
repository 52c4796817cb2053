"""Splits a Hugging Face image-text model, such as CLIP or SigLIP, into its image tower and a way to embed texts.

The logit of an image and a text is the scaled cosine of their embeddings. So only the image tower is explained, and a
text is a fixed vector.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from camboard.errors import InputError
from camboard.models.backends.pytorch.backend import TorchBackend
from camboard.models.loading.loaded import TextEmbedding

_REMEMBERED_TEXTS = 256
_IF_NO_FILES = "If its files are missing, put them beside the model's, or give the model as (model, processor)."


def is_image_text(network: nn.Module) -> bool:
    """Whether the network has Hugging Face's two towers, and a scale for their cosine."""
    return all(hasattr(network, name) for name in ("get_image_features", "get_text_features", "logit_scale"))


class ImageTower(nn.Module):
    """The modules that make the image's embedding, under the names that they have in the whole model."""

    def __init__(self, whole: Any) -> None:
        super().__init__()
        for name, module in whole.named_children():
            if not name.startswith("text"):
                self.add_module(name, module)
        self.training, self._embed = whole.training, whole.get_image_features

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        """The embedding of each image, (batch, width)."""
        return _pooled(self._embed(pixel_values=pixel_values))


def text_embedder(whole: Any, tokenizer: Any) -> Callable[[str], TextEmbedding]:
    """A function that embeds a text. Without a `tokenizer`, the one that was saved with the model is loaded."""
    own_tokenizer = functools.cache(lambda: tokenizer or _saved_tokenizer(whole))

    @functools.lru_cache(_REMEMBERED_TEXTS)
    def embed(text: str) -> TextEmbedding:
        longest = whole.config.text_config.max_position_embeddings
        # SigLIP reads its last position, so it was trained with every text padded to the full length.
        tokens = own_tokenizer()([text], padding="max_length", max_length=longest, return_tensors="pt")
        if tokens["input_ids"].shape[1] > longest:
            raise InputError(f"The text is longer than the {longest} tokens that this model reads.")
        # Without its files, transformers gives a tokenizer that knows no word. Every text would then be the same.
        decode = getattr(own_tokenizer(), "decode", None)  # a user's own function has none
        if decode and not decode(tokens["input_ids"][0], skip_special_tokens=True).strip():
            raise InputError(f"This model's tokenizer knows no word of {text[:60]!r}. {_IF_NO_FILES}")
        backend = TorchBackend(whole)
        with backend.running(as_given=False), torch.no_grad():
            vector = _pooled(whole.get_text_features(**tokens.to(whole.device)))[0]
            offset = getattr(whole, "logit_bias", torch.zeros(()))
            return TextEmbedding(backend.to_numpy(vector), whole.logit_scale.exp().item(), offset.item())

    return embed


def _pooled(features: Any) -> torch.Tensor:
    pooled: torch.Tensor = getattr(features, "pooler_output", features)
    return pooled


def _saved_tokenizer(whole: Any) -> Any:
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(whole.name_or_path, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError("No tokenizer was saved with this model. Give it as (model, processor).") from error
