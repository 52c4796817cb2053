"""The lines of code that fix each fault, as they are written in each framework.

A diagnosis takes them from the model or script at hand, and so never has to ask which framework that is.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Advice:
    """Code for the user to copy. A word in braces stands for something that the diagnosis has found."""

    load_weights: str
    save_weights: str
    lenient_loading: str  # the call that passes over weights in silence
    strict_loading: str
    plain_preprocess: str
    eval_mode: str
    guard_randomness: str  # for randomness that eval mode does not stop
    deterministic_kernels: str
    stored_statistics: str
    has_eval_method: bool  # whether a model has a mode, or each call is told its own


_KERAS_INFERENCE = "y = model(x, training=False)  # and no training=True where {where} is called"

TORCH_ADVICE = Advice(
    load_weights='model.load_state_dict(torch.load("trained.pt"), strict=True)',
    save_weights='torch.save(model.state_dict(), "trained.pt")',
    lenient_loading="load_state_dict(..., strict=False)",
    strict_loading="model.load_state_dict(state, strict=True)",
    plain_preprocess="from torchvision import transforms as T\n"
    "preprocess = T.Compose([T.Resize(({height}, {width})), T.ToTensor(){normalise}])",
    eval_mode="model.eval()",
    guard_randomness="x = F.dropout(x, p, training=self.training)  # in {where}; other randomness: `if self.training:`",
    deterministic_kernels="torch.backends.cudnn.benchmark = False; torch.backends.cudnn.allow_tf32 = False\n"
    "torch.use_deterministic_algorithms(True)",
    stored_statistics="model.eval()",
    has_eval_method=True,
)
KERAS_ADVICE = Advice(
    load_weights='model.load_weights("trained.weights.h5")',
    save_weights='model.save_weights("trained.weights.h5")',
    lenient_loading="load_weights(..., skip_mismatch=True)",
    strict_loading='model.load_weights("trained.weights.h5")  # without skip_mismatch',
    plain_preprocess='x = np.asarray(image.resize(({width}, {height})), "float32")  # then scale it as in training',
    eval_mode=_KERAS_INFERENCE,
    guard_randomness=f"{_KERAS_INFERENCE}\n# In a layer of your own, draw random numbers only `if training:`.",
    deterministic_kernels="tf.config.experimental.enable_op_determinism()",
    stored_statistics="x = base(x, training=False)  # for {where}",
    has_eval_method=False,
)

# The line that seeds each generator, by its name in a script's log.
SEEDING = {
    "Python's random": "import random; random.seed(0)",
    "NumPy's np.random": "import numpy as np; np.random.seed(0)",
    "NumPy's default_rng": "rng = np.random.default_rng(0)  # in place of default_rng()",
    "PyTorch": "import torch; torch.manual_seed(0)",
    "TensorFlow": "import keras; keras.utils.set_random_seed(0)",
}
