"""The stages that turn a finished model into the files that are shipped."""

from dataclasses import replace

from edgetpu_pipeline.consumers.base import File
from edgetpu_pipeline.consumers.segments import check_segment_outputs
from edgetpu_pipeline.consumers.standalone import PROGRAM, standalone_program
from edgetpu_pipeline.edgetpu.compiler.compiling import Compiled, compile_model
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.remedies import after_a_build
from edgetpu_pipeline.evaluate.runners import Built
from edgetpu_pipeline.graph import Graph, write_graph
from edgetpu_pipeline.recipe.invalidation import Stage, settings_for
from edgetpu_pipeline.rewrites.front.join import bind_front
from edgetpu_pipeline.rewrites.passes import COMPILER_REMEDIES
from edgetpu_pipeline.rewrites.second_forms import with_second_forms
from edgetpu_pipeline.selftest.avoidance import guarded_remedies, without_faulty_forms
from edgetpu_pipeline.selftest.findings import digest
from edgetpu_pipeline.stages.state import Build
from edgetpu_pipeline.support.cache import fingerprint
from edgetpu_pipeline.support.files import sha256, sha256_of_path
from edgetpu_pipeline.support.progress import announce


def deliver(build: Build) -> None:
    build.delivery = build.inputs.consumer.deliver(build.model.body, build.model.tail)
    check_segment_outputs(build.recipe, build.delivery.model, is_split=build.delivery.tail_mode == "split")


def compile(build: Build) -> None:
    sound = without_faulty_forms(build.delivery.model, build.selftest, build.target)
    compiled = _compiled(build, sound.graph)
    build.compiled = replace(compiled, notices=(*sound.notices, *compiled.notices))
    build.model = replace(build.model, rewrites=(*build.model.rewrites, *sound.applied))
    build.front = bind_front(build.model.front, build.compiled.graph) if build.model.front else None
    build.built = Built(
        model=write_graph(build.compiled.graph),
        tail=write_graph(build.delivery.tail) if build.delivery.tail else None,
        transposed_outputs=build.model.transposed_outputs,
        boxes=build.inputs.consumer.boxes,
        front=write_graph(build.front) if build.front else None,
    )
    build.files = _files(build)


def _compiled(build: Build, graph: Graph) -> Compiled:
    recipe, compiler = build.recipe, build.compiler
    mapping = after_a_build(predict(graph, build.target, tail_operators=build.delivery.tail_operators))
    remedies = guarded_remedies((*COMPILER_REMEDIES, with_second_forms), build.selftest, build.target)
    work = (graph, f"{recipe.name}_quant", recipe.compiler, compiler, mapping, remedies)
    if compiler is None:
        return compile_model(*work)
    announce("Compiling")
    models = [sha256(write_graph(graph)), *map(sha256_of_path, recipe.compiler.co_compile)]
    key = fingerprint(models, settings_for(Stage.COMPILE, recipe), compiler, build.target, digest(build.selftest))
    return build.cache.get(
        "compile", key, lambda: compile_model(*work), keep=lambda done: done.record.status == "compiled"
    )


def _files(build: Build) -> list[File]:
    files: list[File] = [("quantized", f"{build.recipe.name}_quant.tflite", build.built.model)]
    if build.built.front:
        files.append(("front", f"{build.recipe.name}_front.tflite", build.built.front))
    if build.built.tail:
        files.append(("tail", f"{build.recipe.name}_tail.tflite", build.built.tail))
    for role, name, content in build.compiled.files:
        files.append((role, name, build.inputs.consumer.finish(content) if role == "compiled" else content))
    return [*files, *build.delivery.files, ("program", PROGRAM, standalone_program())]
