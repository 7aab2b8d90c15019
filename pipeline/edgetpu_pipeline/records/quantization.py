"""How the model was quantized, and where its error arises."""

from edgetpu_pipeline.records.base import Figure, Provenance, Record


class Attempt(Record):
    """One quantization strategy that was tried. `rung` is the stored key for its name."""

    rung: str
    chosen: bool = False
    problems: tuple[str, ...] = ()
    sqnr: Figure | None = None  # On samples held out of calibration, where strategies were compared.
    loss: Figure | None = None  # On the same samples, estimated as the accuracy gate does.


class MethodChoice(Record):
    """A method of our quantizer, whether it was kept, and the measurement that decided."""

    method: str
    kept: bool
    reason: str
    sqnr: Figure | None = None
    loss: Figure | None = None


class LayerError(Record):
    """One quantized activation. `own_sqnr_db` is what the layer gives when its inputs are right."""

    layer: str
    tensor: str
    kind: str
    sqnr_db: float
    own_sqnr_db: float | None = None
    saturated_share: float
    levels: int
    is_constant: bool = False  # It gave the same integers for every sample, though its float values vary.
    loss_share: float | None = None  # Of the error at the outputs, 0 to 1.
    provenance: Provenance = "cpu"


class QuantizationSummary(Record):
    calibration_samples: int = 0
    attempts: tuple[Attempt, ...] = ()
    choices: tuple[MethodChoice, ...] = ()
    layers: tuple[LayerError, ...] = ()
