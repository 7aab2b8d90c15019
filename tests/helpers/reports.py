"""Made-up reports, for testing what shows and compares them. None of their figures was measured."""

import base64
import io

from PIL import Image

from edgetpu_pipeline.records.accuracy import Accuracy, Answer, Box, Metric, OutputFidelity, WorstSample
from edgetpu_pipeline.records.base import Figure, Gate, Notice
from edgetpu_pipeline.records.compilation import Compilation, CompileAttempt
from edgetpu_pipeline.records.device import DeviceRun, Latency
from edgetpu_pipeline.records.interface import Interface, TensorInfo
from edgetpu_pipeline.records.mapping import Cost, LatencyEstimate, Mapping, Placement
from edgetpu_pipeline.records.preprocessing import Preprocessing
from edgetpu_pipeline.records.quantization import Attempt, LayerError, MethodChoice, QuantizationSummary
from edgetpu_pipeline.records.report import InputHashes, OutputFile, Report
from edgetpu_pipeline.records.rewrites import AppliedRewrite

COMMAND = "edgetpu_compiler -s birds_quant.tflite"


def changed(record, **fields):
    return record.model_copy(update=fields)


def figure(value, unit="", provenance="cpu"):
    return Figure(value=value, unit=unit, provenance=provenance)


def gate(name="accuracy_drop", status="passed", message="Top-1 fell by 0.4 points.", remedy=""):
    measured = None if status == "not_checked" else figure(0.4, "points")
    return Gate(name=name, status=status, figure=measured, message=message, remedy=remedy)


def mapping(count=12, refused=None, layer="block{}/conv"):
    """A chain with a skip connection to every fourth operator. All from `refused` on runs on the CPU."""
    operators = tuple(_placement(index, refused, layer.format(index)) for index in range(count))
    return Mapping(
        compiler_version=16,
        operators=operators,
        cpu_op_indices=tuple(op.index for op in operators if op.runs_on == "cpu"),
        unknown_op_indices=(),
        cut_op_indices=() if refused is None else (refused,),
        stranded_compute=figure(0 if refused is None else 40.0, "%", "predicted"),
        summary="Predicted wholly mapped." if refused is None else f"Cut at {layer.format(refused)}.",
    )


def _placement(index, refused, layer):
    joins = index > 0 and index % 4 == 0
    return Placement(
        index=index,
        kind="GATHER" if index == refused else "ADD" if joins else "CONV_2D",
        layer=layer,
        fed_by=(index - 4, index - 1) if joins else (index - 1,) if index else (),
        output_shape=(1, 14, 14, 32),
        macs=0 if joins else 200_000 * (1 + index % 5),
        verdict="refused" if index == refused else "maps",
        runs_on="cpu" if refused is not None and index >= refused else "edgetpu",
        reason="GATHER is not supported." if index == refused else "",
        remedy="Use a constant index." if index == refused else "",
    )


def layers(count=12, damaged_from=None, layer="block{}/conv"):
    return tuple(
        LayerError(
            layer=layer.format(index),
            tensor=f"tensor{index}",
            kind="CONV_2D",
            sqnr_db=38 - 14 * index / count - (12 if damaged_from is not None and index >= damaged_from else 0),
            own_sqnr_db=22 if index == damaged_from else 40 + index % 3,
            saturated_share=0.001,
            levels=240,
            loss_share=0.5 if index == damaged_from else 0.5 / count,
        )
        for index in range(count)
    )


def accuracy(top1=91.0, sqnr=25.0, provenance="cpu", samples=1000, worst_samples=(), reference=91.4):
    drop = reference - top1
    return Accuracy(
        provenance=provenance,
        samples=samples,
        outputs=(
            OutputFidelity(
                name="scores", sqnr=figure(sqnr, "dB", provenance), agreement=figure(98.0, "%", provenance), levels=200
            ),
        ),
        metrics=(
            Metric(
                name="top-1",
                reference=figure(reference, "%"),
                built=figure(top1, "%", provenance),
                drop=figure(drop, "points", provenance),
                drop_interval=(drop - 0.6, drop + 0.6),
            ),
        ),
        worst_samples=worst_samples,
    )


def picture(kind="JPEG", mode="RGB", colour="teal"):
    stream = io.BytesIO()
    Image.new(mode, (80, 60), colour).save(stream, kind)
    return base64.b64encode(stream.getvalue()).decode()


def worst_sample(name="robin.jpg", label="robin", boxes=False, mask=False):
    answer = Answer(
        text=label,
        boxes=(Box(label=label, score=0.9, left=0.25, top=0.1, right=0.75, bottom=0.5),) if boxes else (),
        mask_png=picture("PNG", "RGBA", (255, 0, 0, 120)) if mask else None,
    )
    return WorstSample(
        name=name, sqnr=figure(9.0, "dB"), picture_jpeg=picture(), reference=answer, built=answer, truth=answer
    )


def compiled(cpu_operators=0, streamed_bytes=0):
    return Compilation(
        status="compiled",
        command=COMMAND,
        compiler_version="16.0.384591198",
        cpu_operators=figure(cpu_operators, "", "compiler"),
        cached_bytes=figure(2_100_000, "bytes", "compiler"),
        streamed_bytes=figure(streamed_bytes, "bytes", "compiler"),
        attempts=(CompileAttempt(flags=("-s",), succeeded=True),),
    )


def device_run(p50=5.0, device="Dev Board", provenance="edgetpu", top1=90.9, gates=()):
    first, p50, p90, p99 = (figure(p50 * factor, "ms", provenance) for factor in (4, 1, 1.04, 1.2))
    return DeviceRun(
        provenance=provenance,
        device=device,
        latency=Latency(runs=200, first=first, p50=p50, p90=p90, p99=p99),
        accuracy=accuracy(top1, provenance=provenance),
        gates=gates,
    )


def cost(streamed_bytes=0):
    low, typical, high = (figure(value, "ms", "predicted") for value in (1.5, 3.0, 6.0))
    return Cost(
        macs=figure(5_600_000, "MACs", "predicted"),
        parameter_bytes=figure(2_000_000, "bytes", "predicted"),
        cached_bytes=figure(2_000_000, "bytes", "predicted"),
        streamed_bytes=figure(streamed_bytes, "bytes", "predicted"),
        latency=(LatencyEstimate(host="USB 3", low=low, typical=typical, high=high, terms={"compute": typical}),),
    )


def interface(outputs=("scores", "embedding"), class_names=("robin", "wren")):
    image = Preprocessing(height=28, width=28, channels=3)
    return Interface(
        task="classification",
        inputs=(TensorInfo(name="image", shape=(1, 28, 28, 3), dtype="uint8", scale=1, zero_point=0, image=image),),
        outputs=tuple(TensorInfo(name=n, shape=(1, 2), dtype="uint8", scale=1 / 256, zero_point=0) for n in outputs),
        class_names=class_names,
    )


def quantization(layer_errors=None):
    return QuantizationSummary(
        calibration_samples=100,
        attempts=(Attempt(rung="ours", chosen=True), Attempt(rung="tensorflow", problems=("A float tensor is left.",))),
        choices=(MethodChoice(method="equalization", kept=True, reason="It gained 2 dB.", sqnr=figure(25.0, "dB")),),
        layers=layers() if layer_errors is None else layer_errors,
    )


def model_file(size_bytes=2_050_000, role="quantized", name="birds_quant.tflite"):
    return OutputFile(role=role, name=name, sha256="f" * 64, size_bytes=size_bytes)


def hashes(model="a", recipe="b", calibration="c", evaluation="d"):
    return InputHashes(model=model * 64, recipe=recipe * 64, calibration=calibration * 64, evaluation=evaluation * 64)


def report(**fields):
    """A classifier that passed its gates and was not compiled, with `fields` in place of its own."""
    defaults = {
        "name": "birds",
        "created": "2026-01-02T03:04:05Z",
        "passed": True,
        "gates": (gate(), gate("latency", "not_checked", "Latency needs a board.")),
        "notices": (Notice(code="few_samples", message="There are few samples.", remedy="Add some."),),
        "files": (model_file(),),
        "interface": interface(),
        "accuracy": accuracy(),
        "compilation": Compilation(status="no_compiler", command=COMMAND),
        "cost": cost(),
        "source_format": "saved_model",
        "hashes": hashes(),
        "tools": {"edgetpu-pipeline": "0.1.0", "tensorflow": "2.22.0"},
        "recipe": {"model": "/home/someone/birds/saved_model", "name": "birds", "quantize": {"effort": "default"}},
        "rewrites": (AppliedRewrite(name="hard_swish", reason="It does not map.", layers=("block1/act",)),),
        "quantization": quantization(),
        "mapping": mapping(),
    }
    return Report(**(defaults | fields))
