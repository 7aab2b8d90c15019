"""Runs a model as it will be deployed: in eval mode, on the CPU, in float32, and with exact quantized kernels."""

from contextlib import suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_DROPOUTS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}
_RUNNING_MEAN, _TRAINING = 3, 5  # Among the arguments of batch_norm.
_DROPOUT_RATE = 4  # Among those of attention.

EXACT_ENGINE = "qnnpack"


def working_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype.is_floating_point else dtype


def put_in_eval_mode(module: torch.nn.Module) -> None:
    """An observer goes on learning in eval mode, so that each sample would move the scales."""
    if hasattr(module, "training"):  # A frozen module has no modes.
        module.eval()
    stop_observers(module)


def stop_observers(module: torch.nn.Module) -> None:
    for name, buffer in module.named_buffers():
        if name.endswith(("observer_enabled", "static_enabled")):
            buffer.zero_()


class Interceptor(TorchDispatchMode):
    """Sees every operator that runs, whether Python or TorchScript calls it."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing is compiled here, and shielding a mode from Dynamo takes seconds of imports.


class Inference(Interceptor):
    """A traced or exported model keeps the mode, device and precision that it had then, inside its operators."""

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        arguments = [_deployed(argument) for argument in args]
        keywords = {key: _deployed(argument) for key, argument in (kwargs or {}).items()}
        name = op.overloadpacket.__name__
        if op.namespace == "aten" and name.removesuffix("_") in _DROPOUTS:
            return arguments[0]
        if name == "native_dropout":
            return arguments[0], torch.ones_like(arguments[0], dtype=torch.bool)
        if op.namespace == "aten" and _normalizes_with_stored_statistics(name, arguments):
            arguments[_TRAINING] = False
        if name == "scaled_dot_product_attention" and len(arguments) > _DROPOUT_RATE:
            arguments[_DROPOUT_RATE] = 0.0
        return op(*arguments, **keywords)


def _normalizes_with_stored_statistics(name: str, arguments: list[Any]) -> bool:
    is_batch_norm = name in ("batch_norm", "native_batch_norm", "_native_batch_norm_legit_functional")
    return is_batch_norm and arguments[_RUNNING_MEAN] is not None


def _deployed(argument: Any) -> Any:
    halves = (torch.float16, torch.bfloat16)
    if isinstance(argument, torch.Tensor):
        return argument.float() if argument.dtype in halves else argument
    if isinstance(argument, torch.dtype):
        return torch.float32 if argument in halves else argument
    return torch.device("cpu") if isinstance(argument, torch.device) else argument


def engines() -> list[str]:
    """The quantized engines that this PyTorch has, best first.

    FBGEMM adds pairs of products in 16 bits on most x86 processors, which saturates unless the activations were
    quantized with a reduced range. A file does not say whether they were. QNNPACK adds in 32 bits, like the Edge TPU.
    """
    available = torch.backends.quantized.supported_engines
    return [engine for engine in (EXACT_ENGINE, "fbgemm", "x86", "onednn") if engine in available] or ["none"]


def repack_weights(model: torch.nn.Module, engine: str) -> None:
    """Packed weights keep the engine that packed them, and the user's code may have chosen another."""
    if torch.backends.quantized.engine == engine:
        return
    torch.backends.quantized.engine = engine
    for module in model.modules():
        if hasattr(module, "set_weight_bias") and hasattr(module, "_weight_bias"):
            with suppress(RuntimeError):  # A layer that this engine lacks stays as it was packed.
                module.set_weight_bias(*module._weight_bias())
