"""The CAM methods. To add one, write its function and list it here."""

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
        Method("smoothgradcam++", "Smooth Grad-CAM++", extra_passes.smooth_gradcam_plus_plus, samples=True),
        Method("finercam", "Finer-CAM", extra_passes.finercam),
        from_formula("eigencam", "Eigen-CAM", formulas.eigencam, needs_gradient=False),
        Method("scorecam", "Score-CAM", extra_passes.scorecam, needs_gradient=False),
        Method("ablationcam", "Ablation-CAM", extra_passes.ablationcam, needs_gradient=False, resumes=True),
        Method("guided-gradcam", "Guided Grad-CAM", extra_passes.guided_gradcam, input_sized=True),
    )
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}.{suggestion(name, METHODS)} Choose from {', '.join(METHODS)}.")
    return METHODS[name]


__all__ = ["METHODS", "Attribution", "Method", "MethodContext", "find_method"]
