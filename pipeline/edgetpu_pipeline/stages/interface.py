"""Describes how an application talks to the model that a build delivers."""

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.detection.shortcut import may_have_shortcut, verified_shortcut
from edgetpu_pipeline.graph import Graph, Tensor
from edgetpu_pipeline.records.base import Task
from edgetpu_pipeline.records.detection import BoxDecoder
from edgetpu_pipeline.records.interface import ClassOutput, Interface, TensorInfo
from edgetpu_pipeline.records.preprocessing import Preprocessing
from edgetpu_pipeline.records.shortcut import ShortcutPlan
from edgetpu_pipeline.stages.state import Build, Inputs
from edgetpu_pipeline.support.isolation import isolated


def describe_interface(build: Build) -> Interface:
    delivery, inputs, front = build.delivery, build.inputs, build.model.front
    model, tail, consumer = build.compiled.graph, delivery.tail, inputs.consumer
    return Interface(
        task=Task.DETECTION if consumer.boxes else inputs.dataset.task,
        inputs=_fed(model, front.body_inputs if front else inputs.dataset.inputs),
        front_inputs=_fed(build.front, inputs.dataset.inputs) if build.front else (),
        state=inputs.dataset.state,
        outputs=tuple(_describe(model, tensor) for tensor in model.outputs),
        tail=delivery.tail_mode,
        tail_outputs=tuple(_describe(tail, tensor) for tensor in tail.outputs) if tail else (),
        transposed_outputs=build.model.transposed_outputs,
        class_names=consumer.subject.class_names,
        head=_class_output(inputs),
        boxes=consumer.boxes,
        shortcut=_shortcut(tail, consumer.boxes, [_describe(model, tensor) for tensor in model.outputs]),
        consumer=consumer.stated.consumer,
    )


def _shortcut(tail: Graph | None, boxes: BoxDecoder | None, outputs: list[TensorInfo]) -> ShortcutPlan | None:
    if not (tail and boxes and may_have_shortcut(tail, boxes)):
        return None
    return isolated("Comparing the decoding shortcut with the tail", verified_shortcut, tail, boxes, outputs)


def _class_output(inputs: Inputs) -> ClassOutput | None:
    head = inputs.dataset.head
    if head is None or inputs.consumer.boxes or inputs.dataset.task == Task.REGRESSION:
        return None
    return ClassOutput(**{name: getattr(head, name) for name in ClassOutput.model_fields})


def _fed(graph: Graph, specs: tuple[InputSpec, ...]) -> tuple[TensorInfo, ...]:
    return tuple(_describe(graph, tensor, spec.image) for tensor, spec in zip(graph.inputs, specs, strict=True))


def _describe(graph: Graph, tensor: Tensor, image: Preprocessing | None = None) -> TensorInfo:
    grid = tensor.quantization if tensor.is_quantized else None
    return TensorInfo(
        name=graph.public_name(tensor),
        shape=tensor.shape,
        dtype=tensor.dtype,
        scale=grid.scale if grid else None,
        zero_point=grid.zero_point if grid else None,
        image=image,
    )
