"""The fix for an untrained head that needs no training: to keep the head that came with the pretrained network."""

import ast
import re
from pathlib import Path

from camboard.stability.fixes.user_code import UserCode, keyword

_LOADERS = r"create_model|models\.[a-z]\w+|applications\.(\w+\.)?[A-Z]\w+|[A-Za-z]\w*(?i:net|vgg|vit_|swin_)\w*"
_READERS = r"Image\.open|imread|load_img|read_image|decode_image|read_file"
# The arguments that say which network it is and what it takes. Any other may change its head.
_KEPT = ("model_name", "in_chans", "img_size", "dynamic_img_size", "include_preprocessing")


def with_pretrained_head(code: UserCode) -> str | None:
    """Makes a recipe return the whole pretrained network, or a script draw its map. It is None if the code loads none.

    The lines that put the new head on stay, since later ones may need it, as a list of two class names does.
    """
    if (loader := next((call for call in code.calls(_LOADERS) if _is_pretrained(code, call)), None)) is None:
        return code.known_fix
    if any(one.arg is None for one in loader.keywords):  # What `**settings` holds is not known.
        return None
    arguments = [*map(code.text, [*loader.args, *keyword(loader, *_KEPT)]), _pretrained_weights(code, loader)]
    whole = f"{code.text(loader.func)}({', '.join(arguments)})"
    statement = code.around(loader, ast.stmt)
    if (returned := code.returned) is None:
        return code.added_above(statement, _beside(code, whole).split("\n")) if statement else None
    if not _can_move(code, loader, returned):
        return None
    is_keras = any(keyword(loader, "include_top"))
    # Keras' networks take only their own size and scaling. A preprocess for another first layer does not fit either.
    keeps_preprocess = not is_keras and not _has_another_stem(code, loader)
    replaced = returned if keeps_preprocess else getattr(code.around(returned, ast.Return), "value", returned)
    return code.mended({replaced: whole if is_keras else f"{whole}.eval()"})


def _has_another_stem(code: UserCode, loader: ast.Call) -> bool:
    """Whether the code makes images gray or a convolution for other channels, and the loader is not told of that."""
    firsts = ([*call.args, *(one.value for one in keyword(call, "in_channels"))][:1] for call in code.calls("Conv2d"))
    is_gray = code.calls("Grayscale") or any(
        code.text(call).endswith(("'L')", '"L")')) for call in code.calls("convert")
    )
    is_other = is_gray or any(code.text(one) in ("1", "2", "4") for first in firsts for one in first)
    return bool(is_other) and not any(keyword(loader, "in_chans"))


def _is_pretrained(code: UserCode, call: ast.Call) -> bool:
    given = [code.text(one.value) for one in keyword(call, "pretrained", "weights")]
    return given[0] not in ("False", "None") if given else any(keyword(call, "include_top"))


def _pretrained_weights(code: UserCode, loader: ast.Call) -> str:
    """The argument that asks for them. The user's own is kept only if it surely does, which a variable may not."""
    if any(keyword(loader, "pretrained")):
        return "pretrained=True"
    given = "".join(map(code.text, keyword(loader, "weights")))
    if re.search(r"(['\"]imagenet['\"]|(DEFAULT|IMAGENET1K_\w+)['\"]?)$", given):
        return given
    return 'weights="imagenet"' if any(keyword(loader, "include_top")) else 'weights="DEFAULT"'


def _can_move(code: UserCode, loader: ast.Call, returned: ast.expr) -> bool:
    """Whether all the names in the call mean the same at the recipe's `return`."""
    function = code.around(loader, ast.FunctionDef)
    if function is code.around(returned, ast.FunctionDef):
        return True
    own = {one.arg for one in ast.walk(function) if isinstance(one, ast.arg)} if function else set()
    stored = (
        one for one in ast.walk(function or loader) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)
    )
    kept = (one for part in (loader.func, *loader.args, *keyword(loader, *_KEPT)) for one in ast.walk(part))
    names = {one.id for one in kept if isinstance(one, ast.Name)}
    return not names & (own | {one.id for one in stored}) and code.is_imported(
        ast.unparse(loader.func).split(".")[0], returned
    )


def _beside(code: UserCode, model: str) -> str:
    """A program that draws this model's map of the user's photo, or else of a sample."""
    named = {ast.unparse(one.targets[0]): one.value for one in code.nodes(ast.Assign)}
    # Only a file that the code reads will do, since it also names the pictures that it saves.
    read = (named.get(ast.unparse(call.args[0]), call.args[0]) for call in code.calls(_READERS) if call.args)
    texts = (one.value for one in read if isinstance(one, ast.Constant) and isinstance(one.value, str))
    photo = next((one for one in texts if re.search(r"(?i)\w\.(jpe?g|png)$", one) and Path(one).is_file()), None)
    advice = "" if photo else "  # Put your photo's path in the place of the sample."
    return (
        "import camboard\n"
        f"pretrained_map = camboard.compare({photo or 'sample:cat'!r}, {model}).cell(){advice}\n"
        "camboard.picture(pretrained_map).save('pretrained_heatmap.png')"
    )
