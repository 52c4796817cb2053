"""The lines of code that fix each fault, as they are written in each framework.

A diagnosis takes them from the model or script at hand, and so never has to ask which framework that is.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Advice:
    """Code for where no line of the user's can be mended. A word in braces stands for something that was found.

    It must run as it stands, so whatever needs a name or a file that the user may not have is a comment.
    """

    load_weights: str
    save_weights: str
    lenient_loading: str  # the call that passes over weights in silence
    eval_mode: str
    guard_randomness: str  # for randomness that eval mode does not stop
    deterministic_kernels: str
    has_eval_method: bool  # whether a model has a mode, or each call is told its own


TORCH_ADVICE = Advice(
    load_weights='{model}.load_state_dict(torch.load("trained.pt"), strict=True)',
    save_weights='torch.save({model}.state_dict(), "trained.pt")',
    lenient_loading="load_state_dict(..., strict=False)",
    eval_mode="{model}.eval()",
    guard_randomness="# In {where}, draw only `if self.training:`. F.dropout takes training=self.training.",
    deterministic_kernels="import torch\n"
    "torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = False\n"
    "torch.use_deterministic_algorithms(True)",
    has_eval_method=True,
)
KERAS_ADVICE = Advice(
    load_weights='{model}.load_weights("trained.weights.h5")',
    save_weights='{model}.save_weights("trained.weights.h5")',
    lenient_loading="load_weights(..., skip_mismatch=True)",
    eval_mode="# Where {where} is called, give training=False, and not training=True.",
    guard_randomness="# Call {where} without training=True. In a layer of your own, draw only `if training:`.",
    deterministic_kernels="import tensorflow as tf; tf.config.experimental.enable_op_determinism()",
    has_eval_method=False,
)

# The line that seeds each generator, by its name in a script's log.
SEEDING = {
    "Python's random": "import random; random.seed(0)",
    "NumPy's np.random": "import numpy as np; np.random.seed(0)",
    "NumPy's default_rng": "# Give default_rng a seed, as in np.random.default_rng(0).",
    "PyTorch": "import torch; torch.manual_seed(0)",
    "TensorFlow": "import keras; keras.utils.set_random_seed(0)",
}
