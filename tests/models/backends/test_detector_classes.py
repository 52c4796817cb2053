"""Whether the last logit of a detector's box is a class or "no object" is known or asked for, and never guessed."""

import pytest
import torch
import transformers
from torch import nn

from camboard import InputError
from tests.helpers.explaining import explain
from tests.helpers.nets import to_tensor


class Around(nn.Module):
    """A Hugging Face detector whose last logit is the highest, inside a module that returns the first `kept`."""

    def __init__(self, family, kept=None):
        super().__init__()
        torch.manual_seed(0)
        trunk = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic", out_features=["stage2"]
        )
        sizes = {"layers": 1, "ffn_dim": 32, "attention_heads": 2}
        sizes = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
        kind = getattr(transformers, f"{family}ForObjectDetection")
        self.model = kind(kind.config_class(backbone_config=trunk, d_model=32, num_queries=5, num_labels=3, **sizes))
        self.model.class_labels_classifier.bias.data[-1] = 3
        self.kept = kept

    def forward(self, x):
        output = self.model(pixel_values=x)
        return {"logits": output.logits[..., : self.kept], "pred_boxes": output.pred_boxes}


@pytest.mark.parametrize(
    ("family", "scores"), [("ConditionalDetr", torch.sigmoid), ("Detr", lambda logits: logits.softmax(-1)[..., :-1])]
)
def test_a_detector_inside_a_wrapper_keeps_its_classes(photo, family, scores):
    cell = explain(photo, model := Around(family).eval()).cell()
    best, index = scores(model(to_tensor(photo)[None])["logits"])[0].amax(0).max(0)
    assert (cell.class_index, cell.probability) == (index, pytest.approx(best.item(), rel=1e-4))


def test_a_wrapper_that_changes_the_logits_is_asked(photo):
    model = Around("Detr", kept=3).eval()
    with pytest.raises(InputError, match=r"no object.*num_labels = 2.*num_labels = 3"):
        explain(photo, model)
    logits = model(to_tensor(photo)[None])["logits"]
    for model.num_labels, scores in ((3, logits.sigmoid()), (2, logits.softmax(-1)[..., :2])):
        assert explain(photo, model).cell().probability == pytest.approx(scores.max().item(), rel=1e-4)
