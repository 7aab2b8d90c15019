"""What importers and repairs both need to know of 8-bit tensors."""

from edgetpu_pipeline.graph import Quantization, Tensor

MAY_HIDE_A_RELU = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD")

_LOWEST = {"int8": -128, "uint8": 0}


def is_8_bit(tensor: Tensor) -> bool:
    return tensor.is_quantized and tensor.dtype in _LOWEST


def same_grid(a: Tensor, b: Tensor) -> bool:
    return (a.dtype, a.quantization) == (b.dtype, b.quantization)


def retyped(tensor: Tensor, dtype: str) -> Tensor:
    """A tensor for the same real values in the other 8-bit type. The two differ by 128."""
    assert tensor.quantization
    shift = _LOWEST[dtype] - _LOWEST[tensor.dtype]
    if not shift:
        return tensor
    grid = Quantization.of(tensor.quantization.scale, tensor.quantization.zero_point + shift)
    data = None if tensor.data is None else (tensor.data.astype("int16") + shift).astype(dtype)
    return tensor.but(dtype=dtype, quantization=grid, data=data)


def hidden_relu(low: float, high: float) -> str | None:
    """The activation whose work a grid from `low` to `high` does, so that a converter may have dropped it."""
    return None if low else "RELU6" if abs(high - 6) < 0.002 else "RELU"
