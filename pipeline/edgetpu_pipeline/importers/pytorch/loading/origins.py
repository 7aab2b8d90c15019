"""Knows which of a model's modules is running, so that each operator can be named after it."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch


class Origins:
    """Python modules tell when they start and end. TorchScript does not, so there the weights in use tell."""

    def __init__(self) -> None:
        self.path = ""
        self._callers: list[str] = []
        self._owners: dict[int, str] = {}

    @classmethod
    def watching(cls, model: torch.nn.Module) -> "Origins":
        origins = cls()
        for path, module in model.named_modules():
            if isinstance(module, torch.jit.ScriptModule):
                weights = [*module.parameters(recurse=False), getattr(module, "_packed_params", None)]
                origins._owners |= {_identity(weight): path.removesuffix("._packed_params") for weight in weights}
            else:
                module.register_forward_pre_hook(partial(origins._enter, path))
                module.register_forward_hook(origins._leave)
        origins._owners.pop(0, None)
        return origins

    def note_call(self, arguments: Iterable[Any]) -> None:
        """In TorchScript, an operator with no weights goes by the last module that had some."""
        owners = (self._owners.get(_identity(argument)) for argument in arguments)
        self.path = next(filter(None, owners), self.path)

    def _enter(self, path: str, *_: Any) -> None:
        self._callers.append(self.path)
        self.path = path

    def _leave(self, *_: Any) -> None:
        self.path = self._callers.pop()


def _identity(weight: Any) -> int:
    if isinstance(weight, torch.Tensor):
        return weight.data_ptr()
    return hash(weight) if isinstance(weight, torch.ScriptObject) else 0
