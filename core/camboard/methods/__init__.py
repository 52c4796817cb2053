"""The methods that make a heatmap, such as Grad-CAM, with one function for each. `METHODS` lists them by name.

There are two kinds, and each is added in its own way.

**A formula** needs only a layer's activation and its gradient, so it costs no further pass.

1. Write a function in `formulas.py`. It takes both arrays, each (channels, height, width) and read-only. It returns
   the weights, and not the map: one per channel, (channels,), or one per element, in the activation's shape.

       def peak_gradient(activation: Array, gradient: Array) -> Array:
           return gradient.max((1, 2))

2. Add a line to `METHODS` below, with the name that users type, the title that captions show, and its `Purpose`. If the
   function ignores the gradient, add `needs_gradient=False`, and it is given an empty array in its place.

       from_formula("peakcam", "Peak-CAM", _REGIONS, formulas.peak_gradient),

**A method that runs the model again** gets a `MethodContext`, which has the model, the input, the layer and the target.

1. Write a function in `extra_passes.py` that returns an `Attribution`. `weighted` makes one from weights.

       def dimmed_gradcam(context: MethodContext) -> Attribution:
           dimmed = cast_like_input(context.input_tensor, context.input_tensor / 2)
           [capture] = context.model.capture(context.values.with_tensor(dimmed), [context.layer], [context.target])
           return weighted(capture.gradients[context.layer.name].mean((1, 2)), context.activation)

   In a long loop, use `context.reporting`, which is also what lets the user stop it. If the method does not apply to
   a model, raise InputError: the cell is then blank, and shows the message. The result is cached for you.

2. Add a line to `METHODS` below.

       Method("dimmedcam", "Dimmed Grad-CAM", _REGIONS, extra_passes.dimmed_gradcam),

   Set `is_random=True` if it draws random numbers, and draw them from `context.seed`. Set `needs_gradient=False` if it
   never reads `context.gradient`, `resumes=True` if it uses `context.partial_pass`, and `input_sized=True` if its map
   covers the input and not the layer. A method that looks at no one layer sets `reads`, as those in `at_the_input.py`
   and `attention.py` do, and then runs once per model.

For either kind, leave the map signed and unscaled, since the final ReLU and the scaling belong to drawing. Then test it
in tests/methods/ against values that are worked out independently, and give it a row in docs/methods.md. The
dashboard, the commands and `camboard.compare` offer it with no further change.
"""

from collections.abc import Iterable
from functools import partial
from itertools import groupby

from camboard.errors import InputError
from camboard.methods import at_the_input, attention, extra_passes, formulas
from camboard.methods.method import Attribution, Method, MethodContext, Purpose, from_formula
from camboard.models.tracing.structure import ModelStructure
from camboard.util.text import listed, suggestion

_REGIONS, _DETAIL, _PIXELS, _HIDING, _PATTERN, _TRANSFORMERS = Purpose
_at_the_input = partial(Method, needs_gradient=False, input_sized=True, reads="input")
_of_attention = partial(Method, needs_gradient=False, reads="attention")

# In the order of the lists that users see, with those of one purpose together.
METHODS = {
    method.name: method
    for method in (
        from_formula("gradcam", "Grad-CAM", _REGIONS, formulas.gradcam),
        from_formula("gradcam++", "Grad-CAM++", _REGIONS, formulas.gradcam_plus_plus),
        from_formula("xgradcam", "XGrad-CAM", _REGIONS, formulas.xgradcam),
        from_formula("hirescam", "HiResCAM", _REGIONS, formulas.hirescam),
        from_formula("attendedcam", "Attended CAM", _REGIONS, formulas.attendedcam),
        Method("smoothgradcam++", "Smooth Grad-CAM++", _REGIONS, extra_passes.smooth_gradcam_plus_plus, is_random=True),
        Method("finercam", "Finer-CAM", _REGIONS, extra_passes.finercam),
        from_formula("layercam", "LayerCAM", _DETAIL, formulas.layercam),
        from_formula("gradcam-elementwise", "Grad-CAM ElementWise", _DETAIL, formulas.elementwise),
        Method("refinecam", "RefineCAM", _DETAIL, extra_passes.refinecam, inside="gradcam++"),
        Method(
            "guided-gradcam",
            "Guided Grad-CAM",
            _DETAIL,
            extra_passes.guided_gradcam,
            input_sized=True,
            inside="gradcam",
            speckled=True,
        ),
        _at_the_input(
            "integrated-gradients", "Integrated Gradients", _PIXELS, at_the_input.integrated_gradients, speckled=True
        ),
        _at_the_input(
            "smoothgrad",
            "SmoothGrad",
            _PIXELS,
            at_the_input.smoothgrad,
            speckled=True,
            is_random=True,
            shows="SmoothGrad marks the pixels that move the score most, whether they raise it or lower it.",
        ),
        _at_the_input("occlusion", "Occlusion", _HIDING, at_the_input.occlusion),
        _at_the_input("rise", "RISE", _HIDING, at_the_input.rise, is_random=True),
        Method("scorecam", "Score-CAM", _HIDING, extra_passes.scorecam, needs_gradient=False),
        Method("ablationcam", "Ablation-CAM", _HIDING, extra_passes.ablationcam, needs_gradient=False, resumes=True),
        from_formula(
            "eigencam",
            "Eigen-CAM",
            _PATTERN,
            formulas.eigencam,
            needs_gradient=False,
            shows="Eigen-CAM marks what the layer responds to most. Its map is the same for every class.",
        ),
        Method("eigengradcam", "EigenGrad-CAM", _PATTERN, extra_passes.eigengradcam, inside="hirescam"),
        _of_attention(
            "rollout",
            "Attention rollout",
            _TRANSFORMERS,
            attention.rollout,
            shows="Attention rollout marks what the model attends to. Its map is the same for every class.",
        ),
        _of_attention("legrad", "LeGrad", _TRANSFORMERS, attention.legrad),
        _of_attention(
            "patch-scores",
            "Patch scores",
            _TRANSFORMERS,
            attention.patch_scores,
            shows="Patch scores mark the patches that by themselves score above the average. Flat ones are left out.",
        ),
    )
}


def default_method(structure: ModelStructure, names_layers: bool = False) -> str:
    """The method that finds the object best in this kind of model. docs/methods.md has the measurements.

    If the user `names_layers`, the method is one that looks at a layer.
    """
    if structure.lacks_gradients:
        return "ablationcam" if names_layers and not structure.only_scores else "occlusion"
    if structure.output.kind == "boxes":  # a channel's mean gradient cannot tell one object from another
        return "layercam"
    if structure.output.kind == "map":
        return "gradcam"
    if structure.pools_by_attention and not names_layers:
        return "patch-scores"
    return "attendedcam" if structure[structure.stages[-1]].layout.extra_tokens else "gradcam"


def titles_of(names: Iterable[str]) -> str:
    """The titles of these methods for a sentence, each once, as in "Grad-CAM and HiResCAM"."""
    return listed(METHODS[name].title for name in dict.fromkeys(names))


def find_method(name: str) -> Method:
    """The method with this name. If there is none, it raises InputError with the closest names."""
    if name not in METHODS:
        groups = groupby(METHODS.values(), lambda method: method.purpose)
        offered = " ".join(f"{purpose.title}: {', '.join(one.name for one in group)}." for purpose, group in groups)
        raise InputError(f"There is no method {name!r}.{suggestion(name, METHODS)} These are all of them. {offered}")
    return METHODS[name]


__all__ = ["METHODS", "Attribution", "Method", "MethodContext", "Purpose", "default_method", "find_method", "titles_of"]
