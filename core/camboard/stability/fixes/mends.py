"""The fixes that change the user's own lines. Each gives None where it finds no line that it can mend."""

import ast
import re
from collections.abc import Collection

from camboard.models.observer.log import SkippedKeys
from camboard.stability.fixes.user_code import UserCode, keyword
from camboard.stability.observations import Symptom

_CROPS = ("RandomCrop", "RandomResizedCrop")
_RANDOM_STEPS = r"Random(?!State)[A-Z]\w+|ColorJitter|GaussianBlur|ElasticTransform|\w+Augment\w*|AugMix"


def without_random_steps(code: UserCode, symptom: Symptom) -> str | None:
    """Puts a resize or a centre crop in the place of a random crop, and takes the other random transforms out."""
    names = "|".join(map(re.escape, symptom.where))
    changes: dict[ast.AST, str] = {}
    imports = []
    # Another random step in the same list may only not have struck yet. A step of another kind may do more than that.
    found = code.calls(names, symptom.lines)
    lists = {parent for call in found if isinstance(parent := code.parent(call), ast.List)}
    holders = [one for one in code.calls("RandomApply|RandomChoice") if set(ast.walk(one)) & set(found)]
    for call in (call for call in code.calls(_RANDOM_STEPS) if call in found + holders or code.parent(call) in lists):
        prefix, dot, name = ast.unparse(call.func).rpartition(".")
        if name not in _CROPS:
            changes[call] = "" if isinstance(code.parent(call), ast.List) else "(lambda image: image)"
            continue
        size = next(iter([*call.args[:1], *(one.value for one in keyword(call, "size"))]), None)
        if size is None:
            continue
        if name == "RandomCrop":
            plain, arguments = "CenterCrop", code.text(size)
        else:
            is_pair = isinstance(size, ast.Tuple | ast.List)
            plain, arguments = "Resize", code.text(size) if is_pair else "({height}, {width})".format(**symptom.facts)
        changes[call] = f"{prefix}{dot}{plain}({arguments})"
        if not prefix and not code.is_imported(plain, call):
            imports.append(f"from torchvision.transforms import {plain}")
    for call in code.calls("create_transform"):
        changes |= {one.value: "False" for one in keyword(call, "is_training") if code.text(one.value) == "True"}
    # A step within another that goes, as in RandomApply, needs no change of its own.
    return code.mended({node: changes[node] for node in _outermost(changes)}, imports) or None


def in_eval_mode(code: UserCode) -> str | None:
    """Calls `eval()` on the finished model."""
    if statement := code.model_line:
        return code.added_above(statement, [f"{code.model}.eval()"])
    if isinstance(returned := code.returned, ast.Call):
        if isinstance(returned.func, ast.Attribute) and returned.func.attr == "train":
            return code.mended({returned: f"{code.text(returned.func.value)}.eval()"})
        # A function of the user's own may return (model, preprocess).
        if returned in code.calls(r"[A-Z]\w*|create_model|from_pretrained|models\.\w+|to|cuda|cpu|half|float"):
            return code.mended({returned: f"{code.text(returned)}.eval()"})
    return None


def without_training_flag(code: UserCode, symptom: Symptom) -> str | None:
    """Turns Keras' `training=True` off."""
    flags = (one.value for call in code.calls(r"[\w)\]]+", symptom.lines) for one in keyword(call, "training"))
    return code.mended({flag: "False" for flag in flags if code.text(flag) == "True"}) or None


def guarded_dropout(code: UserCode, classes: Collection[str]) -> str | None:
    """Tells each functional dropout in these classes, or outside any, whether the model is training."""
    changes: dict[ast.AST, str] = {}
    for call in code.calls(r"(F|functional)\.dropout(\dd)?"):
        if (owner := code.around(call, ast.ClassDef)) and owner.name not in classes:
            continue
        mode = "self.training" if owner else "False"
        given = next(iter([*call.args[2:3], *(one.value for one in keyword(call, "training"))]), None)
        if given is None:
            last = [*call.args, *call.keywords][-1]
            changes[last] = f"{code.text(last)}, training={mode}"
        elif code.text(given) == "True":
            changes[given] = mode
    return code.mended(changes) or None


def with_fitting_keys(code: UserCode, skipped: SkippedKeys) -> str | None:
    """Takes the weights out of their checkpoint and the prefix off their names. A whole file is loaded strictly."""
    for call in (call for call in code.calls("load_state_dict", [skipped.line]) if call.args):
        state = code.text(call.args[0]) + (f"[{skipped.inner!r}]" if skipped.inner else "")
        if skipped.prefix:
            state = f"{{key.removeprefix({skipped.prefix!r}): value for key, value in {state}.items()}}"
        return code.mended({call: f"{code.text(call.func)}({state}, strict={skipped.is_whole})"})
    return None


def unordered(code: UserCode) -> list[ast.expr]:
    """The sets and the listings of folders whose order the code depends on."""

    def is_read_in_order(node: ast.expr) -> bool:
        parent = code.parent(node)
        return isinstance(parent, ast.For | ast.comprehension) or parent in code.calls("list|tuple|enumerate|zip")

    sets = [*code.calls("set|frozenset"), *code.nodes(ast.Set), *code.nodes(ast.SetComp)]
    named = {ast.unparse(parent.targets[0]) for one in sets if isinstance(parent := code.parent(one), ast.Assign)}
    found: list[ast.expr] = [*sets, *(one for one in code.nodes(ast.Name) if one.id in named)]
    listings = (
        one for one in code.calls("listdir|glob|rglob|iterdir") if code.parent(one) not in code.calls("sorted|next")
    )
    return [*filter(is_read_in_order, found), *listings]


def in_order(code: UserCode) -> str | None:
    """Sorts each set and each listing of a folder."""
    return code.mended({node: f"sorted({code.text(node)})" for node in _outermost(unordered(code))}) or None


def seeded_generator(code: UserCode) -> str | None:
    """Gives a seed to each of NumPy's generators that has none."""
    unseeded = (call for call in code.calls("default_rng") if not call.args and not call.keywords)
    return code.mended({call: f"{code.text(call.func)}(0)" for call in unseeded}) or None


def _outermost(nodes: Collection[ast.AST]) -> list[ast.AST]:
    """Those of the nodes that lie within none of the others."""
    inner = {node for outer in nodes for node in ast.walk(outer) if node is not outer}
    return [node for node in nodes if node not in inner]
