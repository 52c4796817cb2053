"""The global switches that decide how a GPU rounds and orders its arithmetic."""

import os
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.backends import cuda

from camboard.errors import InputError
from camboard.models.locks import recipe_ran_since
from camboard.options import option

cudnn: Any = torch.backends.cudnn  # its switches are made at run time
mkldnn: Any = torch.backends.mkldnn
# Without it cuBLAS has no deterministic mode. It is read once, when CUDA starts.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


def resolve_device(choice: str) -> str:
    """The device to use. "auto" takes the first there is of CUDA, MPS and the CPU; any other choice must exist."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if choice == "auto":
        return next(device for device, there in present.items() if there)
    if not present.get(choice):
        raise InputError(f"PyTorch finds no {choice} device here. Use {option('device', 'cpu')}.")
    return choice


@contextmanager
def exact() -> Iterator[None]:
    """Makes the block use full float32 and repeatable convolutions.

    By default cuDNN uses TF32, which keeps only three digits, and that shows in a heatmap.
    """
    with ExitStack() as restore:

        def switch(owner: Any, name: str, value: Any) -> None:
            restore.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        switch(cudnn, "benchmark", False)
        switch(cudnn, "deterministic", True)
        # torch has two sets of precision switches and raises when they are mixed, so use the set that the user did.
        try:
            switch(cudnn, "allow_tf32", False)
            if (before := torch.get_float32_matmul_precision()) != "highest":
                restore.callback(torch.set_float32_matmul_precision, before)
                torch.set_float32_matmul_precision("highest")
        except RuntimeError:
            switch(cudnn.conv, "fp32_precision", "ieee")
            switch(cuda.matmul, "fp32_precision", "ieee")
        for operation in (mkldnn.conv, mkldnn.matmul):
            if operation.fp32_precision in ("bf16", "tf32"):  # some CPUs can round in this way too
                switch(operation, "fp32_precision", "ieee")
        start, precision = time.monotonic(), _float32_precision()
        yield
        # Passes do not wait for recipes, and a recipe may turn TF32 on. The map of such a pass must not be used.
        if _float32_precision() != precision and recipe_ran_since(start):
            raise InputError("Another model's recipe changed PyTorch's precision while this one ran. Try again.")


def _float32_precision() -> tuple[str, ...]:
    return cudnn.conv.fp32_precision, cuda.matmul.fp32_precision, mkldnn.matmul.fp32_precision


@contextmanager
def deterministic() -> Iterator[None]:
    """As `exact`, and also asks for torch's deterministic algorithms. An operation that has none still runs."""
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with exact(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.use_deterministic_algorithms(before[0], warn_only=before[1])


def setting(device: torch.device) -> str:
    """Describes the device in words: its thread count, or for CUDA the switches that let its results vary."""
    if device.type != "cuda":
        return f"{device.type}, {torch.get_num_threads()} threads"
    switches = {
        "cudnn.benchmark": cudnn.benchmark,
        "TF32": "tf32" in (cudnn.conv.fp32_precision, cuda.matmul.fp32_precision),
        "non-deterministic kernels": not torch.are_deterministic_algorithms_enabled(),
    }
    return ", ".join(["cuda", *(name for name, on in switches.items() if on)])
