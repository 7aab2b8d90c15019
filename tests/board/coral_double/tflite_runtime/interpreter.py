"""The delegate and the interpreter, with the real ones' error messages."""

import ctypes
import os
import re
import runpy
import signal
import sys
import time
from pathlib import Path

import numpy as np

from tflite_runtime import listed, note, opened, settings

CUSTOM_OP = b"edgetpu-custom-op"
unwrap = runpy.run_path(str(Path(__file__).resolve().parents[3] / "helpers" / "fake_compiler.py"))["unwrap"]


def _real_interpreter():
    """LiteRT, or else the interpreter inside an old TensorFlow."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        import tensorflow as tf

        return tf.lite.Interpreter
    return Interpreter


def load_delegate(library, options=None):
    state, device = settings(), (options or {}).get("device", "")
    if state["fault"] == "no_library":
        raise OSError(f"{library}: cannot open shared object file: No such file or directory")
    choice = re.fullmatch(r"(usb|pci)?(?::(\d+))?", device)
    paths = [coral["path"] for coral in listed() if choice and choice[1] in (None, coral["type"])]
    if not choice or len(paths) <= int(choice[2] or 0):
        raise ValueError(f"Failed to load delegate from {library}\n")
    path = paths[int(choice[2] or 0)]
    if opened and choice[2] is None and opened[0] in paths:
        path = opened[0]  # Without a number, a Coral that is open already is shared.
    note(f"delegate {device}")
    if path not in opened and "usb" in path:
        note(f"reset {Path(path).name}")  # This is what crashes another program that has the stick.
    opened.append(path)
    return Path(path).name


class Interpreter:
    def __init__(self, model_path=None, model_content=None, experimental_delegates=None):
        content = model_content or Path(model_path).read_bytes()
        if settings()["fault"] == "numpy_2":
            raise SystemError("<built-in method CreateWrapperFromBuffer> returned a result with an exception set")
        if settings()["fault"] == "old_library" and experimental_delegates:
            os.kill(os.getpid(), signal.SIGSEGV)
        self.corals = experimental_delegates
        self._on_coral = bool(experimental_delegates) and CUSTOM_OP in content
        self._real = _real_interpreter()(model_content=unwrap(content) if self._on_coral else content)
        kinds = [None, *(op["op_name"] for op in self._real._get_ops_details())]
        self._fault = settings()["fault"] if self._on_coral and settings()["only_with"] in kinds else None

    def __getattr__(self, name):
        return getattr(self._real, name)

    def allocate_tensors(self):
        if self._fault == "mismatch":
            raise RuntimeError(
                "Internal: Unsupported data type in custom op handler: 0Node number 1 (EdgeTpuDelegateForCustomOp) "
                "failed to prepare."
            )
        if self._on_coral and settings()["runtime"] < 14:
            raise RuntimeError(
                "Failed to prepare for TPU. generic::failed_precondition: Package requires runtime version (14), "
                f"which is newer than this runtime version ({settings()['runtime']})."
            )
        self._real.allocate_tensors()

    def invoke(self):
        print("native chatter on standard output", file=sys.__stdout__, flush=True)
        if self._fault == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        if self._fault == "hang":
            note(f"hanging {os.getpid()}")
            ctypes.PyDLL(None).sleep(600)  # With the interpreter locked, as native code may hang.
        if self._fault == "unplugged":
            raise RuntimeError("Failed to execute request. Transfer on tag 1 failed.")
        if self._fault == "slow":
            time.sleep(0.02)
        self._real.invoke()

    def get_tensor(self, index):
        array = self._real.get_tensor(index)
        if self._fault == "miscompiled":
            return np.roll(array, 1)
        return array ^ 1 if self._fault == "jitter" and array.itemsize == 1 else array
