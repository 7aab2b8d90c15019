"""Chooses the kernels that run a quantized model.

FBGEMM adds pairs of products in 16 bits on most x86 processors, which saturates unless the activations were
quantized with a reduced range. A file does not say whether they were. QNNPACK adds in 32 bits, as the Edge TPU does.
"""

from contextlib import suppress

import torch

EXACT_ENGINE = "qnnpack"


def engines() -> list[str]:
    """Those that this PyTorch has, best first."""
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
