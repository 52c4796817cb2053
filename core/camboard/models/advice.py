"""The lines of code that fix each fault, as they are written in each framework.

A diagnosis takes them from the model or script at hand, and so never has to ask which framework that is.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Advice:
    """Code for the user to copy. `{where}` stands for the names of the modules at fault."""

    load_weights: str
    plain_preprocess: str
    eval_mode: str
    guard_randomness: str  # for randomness that eval mode does not stop
    deterministic_kernels: str
    stored_statistics: str


_NO_FILE = "# No such file? Train those layers, or keep the pretrained ones. A seed only hides the fault."
_NO_RANDOM_STEPS = "# Take the randomness out of {where}. For evaluation:\n"
_KERAS_INFERENCE = (
    "x = layer(x)  # not layer(x, training=True), for {where}\n"
    "# In a layer of your own, draw random numbers only `if training:`."
)

TORCH_ADVICE = Advice(
    load_weights='model.load_state_dict(torch.load("trained.pt"), strict=True)  # must hold {where}\n' + _NO_FILE,
    plain_preprocess=_NO_RANDOM_STEPS
    + "preprocess = Compose([Resize((height, width)), ToTensor(), Normalize(mean, std)])",
    eval_mode="model.eval()",
    guard_randomness="# Eval mode does not stop {where}. Draw random numbers only `if self.training:`, as in\n"
    "x = F.dropout(x, p, training=self.training)  # and in `forward`, keep no state and make no layer",
    deterministic_kernels="torch.backends.cudnn.benchmark = False; torch.backends.cudnn.allow_tf32 = False\n"
    "torch.use_deterministic_algorithms(True)",
    stored_statistics="model.eval()",
)
KERAS_ADVICE = Advice(
    load_weights='model.load_weights("trained.weights.h5")  # must hold {where}\n' + _NO_FILE,
    plain_preprocess=_NO_RANDOM_STEPS
    + 'preprocess = lambda image: np.asarray(image.resize((width, height)), "float32")  # then your scaling',
    eval_mode=_KERAS_INFERENCE,
    guard_randomness=_KERAS_INFERENCE,
    deterministic_kernels="tf.config.experimental.enable_op_determinism()",
    stored_statistics="x = base(x, training=False)  # for {where}",
)
