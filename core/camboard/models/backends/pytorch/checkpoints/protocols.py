"""Rewrites a checkpoint that was saved with a newer pickle protocol, as torch's safe reader knows only protocol 2.

Nothing is unpickled here. The instructions are only spelt the older way, and torch's reader still judges each one.
"""

import io
import pickle
import pickletools
import zipfile
from pathlib import Path

_LITERALS = ("SHORT_BINUNICODE", "BINUNICODE", "SHORT_BINBYTES", "BINBYTES", "BYTEARRAY8")


def is_newer(start: bytes) -> bool:
    """Whether a pickle that starts like this has a protocol above 2."""
    return start[:2] in (b"\x80\x03", b"\x80\x04", b"\x80\x05")


def in_protocol_2(path: Path) -> Path | io.BytesIO:
    """The archive that `torch.save` wrote if its pickle has protocol 2, and else a copy of it that has."""
    with zipfile.ZipFile(path) as archive:
        name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(name) as file:
            if not is_newer(file.read(2)):
                return path
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
            for member in archive.namelist():
                copy.writestr(member, _rewritten(archive.read(member)) if member == name else archive.read(member))
    buffer.seek(0)
    return buffer


def _rewritten(data: bytes) -> bytes:
    """The same pickle in protocol 2. The few instructions that have no older form, as for sets, stay as they are."""
    steps = list(pickletools.genops(data))
    written = [pickle.PROTO + b"\x02"]
    texts: list[object] = []  # what the latest instructions put on the stack, where that is a text
    memo: dict[object, object] = {}  # likewise for each value that the pickle numbers, in order to use it again
    for (opcode, value, start), (_, _, end) in zip(steps, [*steps[1:], (None, None, None)], strict=True):
        if opcode.name == "MEMOIZE":
            written[-1] += pickle.LONG_BINPUT + len(memo).to_bytes(4, "little")
            memo[len(memo)] = texts[-1]
        elif opcode.name == "STACK_GLOBAL":
            # The older instruction holds the two names itself. A later use of either spells it out again.
            written[-2:] = [pickle.GLOBAL + f"{texts[-2]}\n{texts[-1]}\n".encode()]
            texts.append(None)
        elif opcode.name not in ("PROTO", "FRAME"):
            text = memo.get(value) if opcode.name.endswith("BINGET") else value if opcode.name in _LITERALS else None
            texts.append(text)
            written.append(data[start:end] if text is None else pickletools.optimize(pickle.dumps(text, 2))[2:-1])
    return b"".join(written)
