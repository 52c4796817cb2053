"""The methods that make a heatmap, such as Grad-CAM, with one function for each. `METHODS` lists them by name.

There are two kinds, and each is added in its own way.

**A formula** needs only a layer's activation and its gradient, so it costs no further pass.

1. Write a function in `formulas.py`. It takes both arrays, each (channels, height, width) and read-only. It returns
   the weights, and not the map: one per channel, (channels,), or one per element, in the activation's shape.

       def peak_gradient(activation: Array, gradient: Array) -> Array:
           return gradient.max((1, 2))

2. Add a line to `METHODS` below, with the name that users type and the title that captions show. If the function
   ignores the gradient, add `needs_gradient=False`, and it is given an empty array in its place.

       from_formula("peakcam", "Peak-CAM", formulas.peak_gradient),

**A method that runs the model again** gets a `MethodContext`, which has the model, the input, the layer and the target.

1. Write a function in `extra_passes.py` that returns an `Attribution`. `weighted` makes one from weights.

       def dimmed_gradcam(context: MethodContext) -> Attribution:
           dimmed = cast_like_input(context.input_tensor, context.input_tensor / 2)
           [capture] = context.model.capture(dimmed, [context.layer], [context.target])
           return weighted(capture.gradients[context.layer.name].mean((1, 2)), context.activation)

   In a long loop, call `context.progress`, which is also what lets the user stop it. If the method does not apply to
   a model, raise InputError: the cell is then blank, and shows the message. The result is cached for you.

2. Add a line to `METHODS` below.

       Method("dimmedcam", "Dimmed Grad-CAM", extra_passes.dimmed_gradcam),

   Set `is_random=True` if it draws random numbers, and draw them from `context.seed`. Set `needs_gradient=False` if it
   never reads `context.gradient`, `resumes=True` if it uses `context.partial_pass`, and `input_sized=True` if its map
   covers the input and not the layer.

For either kind, leave the map signed and unscaled, since the final ReLU and the scaling belong to drawing. Then test it
in tests/test_methods.py against values that are worked out independently, and give it a row in docs/methods.md. The
dashboard, the commands and `camboard.compare` offer it with no further change.
"""

from camboard.errors import InputError
from camboard.methods import extra_passes, formulas
from camboard.methods.method import Attribution, Method, MethodContext, from_formula
from camboard.util.text import suggestion

METHODS = {
    method.name: method
    for method in (
        from_formula("gradcam", "Grad-CAM", formulas.gradcam),
        from_formula("gradcam++", "Grad-CAM++", formulas.gradcam_plus_plus),
        from_formula("xgradcam", "XGrad-CAM", formulas.xgradcam),
        from_formula("hirescam", "HiResCAM", formulas.hirescam),
        from_formula("layercam", "LayerCAM", formulas.layercam),
        from_formula("gradcam-elementwise", "Grad-CAM ElementWise", formulas.elementwise),
        Method("smoothgradcam++", "Smooth Grad-CAM++", extra_passes.smooth_gradcam_plus_plus, is_random=True),
        Method("finercam", "Finer-CAM", extra_passes.finercam),
        from_formula("eigencam", "Eigen-CAM", formulas.eigencam, needs_gradient=False),
        Method("scorecam", "Score-CAM", extra_passes.scorecam, needs_gradient=False),
        Method("ablationcam", "Ablation-CAM", extra_passes.ablationcam, needs_gradient=False, resumes=True),
        Method("guided-gradcam", "Guided Grad-CAM", extra_passes.guided_gradcam, input_sized=True),
    )
}


def find_method(name: str) -> Method:
    """The method with this name. If there is none, it raises InputError with the closest names."""
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}.{suggestion(name, METHODS)} Choose from {', '.join(METHODS)}.")
    return METHODS[name]


__all__ = ["METHODS", "Attribution", "Method", "MethodContext", "find_method"]
