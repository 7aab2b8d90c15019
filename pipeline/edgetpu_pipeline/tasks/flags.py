"""Defines a flag, and the flags for recipe keys that several tasks share."""

import keyword
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from edgetpu_pipeline.errors import InputError

if TYPE_CHECKING:
    from edgetpu_pipeline.recipe import Recipe
    from edgetpu_pipeline.records.report import Report


@dataclass(frozen=True)
class Flag:
    """One flag of a task. With a `key`, it overrides that key of the recipe, and the task never sees it."""

    name: str
    help: str
    kind: Literal["text", "switch", "list", "integer", "number", "input_path", "output_path"] = "text"
    key: str | None = None
    positional: bool = False
    convert: Callable[[Any], Any] | None = None

    @property
    def parameter(self) -> str:
        name = self.name.replace("-", "_")
        return f"{name}_" if keyword.iskeyword(name) else name

    def parse(self, given: Any) -> Any:
        if self.kind in ("integer", "number"):
            try:
                given = int(given) if self.kind == "integer" else float(given)
            except ValueError:
                wanted = "a whole number" if self.kind == "integer" else "a number"
                raise InputError(f"--{self.name} is {given!r}.", f"Give {wanted}.") from None
        elif self.kind in ("input_path", "output_path"):
            if not str(given):
                raise InputError(f"--{self.name} is empty.", "Give a path, or leave the flag out.")
            given = Path(given)
        return self.convert(given) if self.convert else given


@dataclass(frozen=True)
class RecipeFlags:
    """The value of `--recipe`, and the recipe keys that other flags override."""

    path: Path | None
    overrides: Mapping[str, Any]

    def load(self) -> "Recipe":
        """Load the named recipe. Without one, make a recipe from the flags, or else load the demo."""
        from edgetpu_pipeline.recipe import Recipe
        from edgetpu_pipeline.support.demo import demo_recipe

        if self.path is None and "model" in self.overrides:
            return Recipe.from_keys(self.overrides)
        return Recipe.load(self.path or demo_recipe(), self.overrides)

    def chosen_build(self, reads_source: bool = True) -> tuple["Recipe", "Report | None"]:
        """Load the recipe. With only `--out`, take the recipe and the report of the finished build in that folder.

        A task that `reads_source` would run the code that this recipe names, which needs the user's consent.
        """
        from edgetpu_pipeline.recipe.consent import check_consent, code_settings, stored_recipe
        from edgetpu_pipeline.records.report import REPORT_FILE, Report
        from edgetpu_pipeline.stages.publish import previous_report

        folder = self.overrides.get("output.folder")
        if self.path or "model" in self.overrides or folder is None:
            return self.load(), None
        report = previous_report(folder)  # This also finishes a publication that was cut short.
        if not (folder / REPORT_FILE).is_file():
            raise InputError(f"There is no build in {folder}.", "Check --out, or add the --recipe to build.")
        report = report or Report.load(folder)
        recipe = stored_recipe(report.recipe, folder).overridden(self.overrides)
        if reads_source and not recipe.board.skip_accuracy:
            stated = {key: value for key, value in code_settings(recipe).items() if key in self.overrides}
            check_consent(recipe, stated, report.recipe, folder)
        return recipe, report


RECIPE = Flag("recipe", "A recipe.toml, or its folder. Other flags override it.", "input_path")


def _shapes_by_name(shapes: list[str]) -> dict[str, str]:
    by_name = {name: shape.replace("x", ",") for name, _, shape in (text.rpartition("=") for text in shapes)}
    if len(by_name) < len(shapes):
        raise InputError("--input-shape is given twice for one input.", "Name each: --input-shape left=1,224,224,3")
    return by_name


MODEL = Flag(
    "model",
    "A TensorFlow, Keras, TFLite, ONNX, PyTorch or Caffe2 model, or file.py:function that makes a PyTorch one.",
    "input_path",
    "model",
)
OUT = Flag("out", "The build's folder. Default: build/NAME.", "output_path", "output.folder")

SIZE = Flag("size", "The image input's size: 320, or height by width as in 192x320.", key="source.size")

SOURCE_FLAGS = (
    RECIPE,
    MODEL,
    Flag("signature", "The SavedModel signature to build.", key="source.signature"),
    Flag(
        "input-shape",
        "[name=]1,224,224,3 in the source's layout. Repeatable.",
        "list",
        "source.input_shapes",
        convert=_shapes_by_name,
    ),
    SIZE,
    Flag(
        "inputs",
        "The inputs in order, with commas. In a frozen graph or ONNX, any tensors to start the model from.",
        key="source.inputs",
    ),
    Flag(
        "outputs",
        "The outputs to keep, with commas. In a frozen graph or ONNX, any tensors to end the model at.",
        key="source.outputs",
    ),
    Flag("weights", "A PyTorch state dict, checkpoint or .safetensors file.", "input_path", "source.weights"),
    Flag("custom-objects", "A Python file with the model's own classes.", "input_path", "source.custom_objects"),
    Flag("trust-code", "Let the model's file run code: a pickle, or a Keras Lambda.", "switch", "source.trust_code"),
)

DATA_FLAGS = (
    Flag("data", "Calibration samples: a folder, a file, or file.py:function.", "input_path", "data.calibration"),
    Flag("eval", "Evaluation samples. Default: a share of --data is set aside.", "input_path", "data.evaluation"),
    Flag("labels", "The evaluation set's labels, if they are stored elsewhere.", "input_path", "data.labels"),
    Flag("class-names", "A file with the model's class names, one a line.", "input_path", "data.class_names"),
    Flag("label-offset", "Added to each label; 1 where class 0 is background.", key="data.label_offset"),
    Flag("label-columns", "The label's column(s) in a table, with commas.", key="data.label_columns"),
    Flag("ignore-value", "A mask value that is not scored. Default: 255.", key="data.ignore_value"),
    Flag("task", "classification, segmentation, detection, regression or other.", key="task"),
    Flag("preset", "A named preprocessing convention; see docs/data.md.", key="preprocess.preset"),
    Flag("mean", "The source sees (pixel - mean) / std. One value, or one per channel.", key="preprocess.mean"),
    Flag("std", "See --mean. Pixels run from 0 to 255.", key="preprocess.std"),
    Flag("bgr", "The source expects blue, green, red.", "switch", "preprocess.bgr"),
    Flag("resize", "stretch, crop or letterbox.", key="preprocess.resize"),
    Flag("state", "INPUT=OUTPUT: this output is that input in the next call. Repeatable.", "list", "data.state"),
    Flag("arrays", "What arrays hold, if unclear: pixels, normalized or values.", key="preprocess.arrays"),
    Flag("logits", "An output that your code passes to a sigmoid. Repeatable.", "list", "evaluate.logits"),
    Flag("score-threshold", "Your score threshold for boxes. Default: 0.25.", key="evaluate.score_threshold"),
    Flag("bit-depth", "The bits that 16-bit or 32-bit images use, such as 12.", key="preprocess.bit_depth"),
    Flag("sample-rate", "The rate that a waveform input takes, in Hz.", key="preprocess.sample_rate"),
    Flag("amplitude", "The loudest value of a waveform input: 1 or 32768.", key="preprocess.amplitude"),
)

QUANTIZE_FLAGS = (
    Flag("effort", "fast, default or best.", key="quantize.effort"),
    Flag(
        "requantize", "Drop a quantized source's scales, and start from its weights.", "switch", "quantize.requantize"
    ),
)

TARGET_FLAGS = (
    Flag("compiler-version", "Predict for this compiler: 14, 15 or 16.", key="compiler.version"),
    Flag(
        "multiple-subgraphs",
        "Allow several Edge TPU subgraphs (the compiler's -a).",
        "switch",
        "compiler.multiple_subgraphs",
    ),
)

HOST = Flag("host", "Estimate the time for usb3 (default), usb2, pcie or dev-board.", key="output.host")
COMPILER = Flag("compiler", "The path of edgetpu_compiler.", "input_path", "compiler.path")
REQUIRE_COMPILER = Flag("require-compiler", "Exit with 3 if there is no compiler.", "switch", "compiler.required")
MAX_ACCURACY_DROP = Flag("max-accuracy-drop", "Gate: points lost. Default: 2.", key="gates.max_accuracy_drop")

CLASSES = Flag(
    "classes", "Keep only these classes, in this order: names or numbers, with commas.", key="output.classes"
)

BUILD_FLAGS = (
    *SOURCE_FLAGS,
    *DATA_FLAGS,
    OUT,
    CLASSES,
    *QUANTIZE_FLAGS,
    Flag("input-type", "uint8 (default) or int8.", key="output.input_type"),
    Flag("output-type", "uint8 (default) or int8.", key="output.output_type"),
    Flag("front", "Whether first operators may run on the host: auto (default) or none.", key="output.front"),
    Flag("front-until", "Keep the model up to this layer on the host, in float.", key="output.front_until"),
    Flag("tail", "Where final float operators go: split (default), inline or none.", key="output.tail"),
    Flag("tail-from", "A layer to keep on the host, with all that follows it. Repeatable.", "list", "output.tail_from"),
    Flag("for", "Build for this application: frigate, ultralytics or pycoral.", key="output.consumer"),
    HOST,
    Flag("frigate-model-type", "With --for frigate: yolo-generic or ssd.", key="output.frigate_model_type"),
    COMPILER,
    REQUIRE_COMPILER,
    *TARGET_FLAGS,
    Flag("min-runtime-version", "Compile for this older Edge TPU runtime.", key="compiler.min_runtime_version"),
    Flag("segments", "Split the model over this many Edge TPUs.", key="compiler.segments"),
    Flag("co-compile", "A quantized .tflite that shares the Edge TPU. Repeatable.", "list", "compiler.co_compile"),
    MAX_ACCURACY_DROP,
    Flag("allow-poor-source", "Pass a source that scores near chance.", "switch", "gates.allow_poor_source"),
    Flag("max-cpu-operators", "Gate: operators left on the CPU. Default: 0.", key="gates.max_cpu_operators"),
    Flag("max-streamed-bytes", "Gate: weights that miss the on-chip cache.", key="gates.max_streamed_bytes"),
)
