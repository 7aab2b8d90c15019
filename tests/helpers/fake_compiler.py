"""A double for edgetpu_compiler, with its flags, file names and wording.

`install` writes an executable that runs this file. Its results hold the whole source model inside one
edgetpu-custom-op, and `unwrap` gets it back. That function, and this module's top level, need only Python 3.7.
"""

import argparse
import dataclasses
import json
import os
import shlex
import shutil
import signal
import struct
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

LAST_VERSION = "16.0.384591198"
_MARK = b"<model wrapped by the fake compiler>"

# Outcomes that only print something and exit with 1.
FAILURES = {
    "internal_error": "Internal compiler error. Aborting! ",
    "no_reason": "Compilation failed! ",
    "large_activations": "Compilation failed: Compilation failed due to large activation tensors in model.",
    "timeout": "Compilation timeout. This is usually caused by large activations.\nCompilation failed! ",
}

# Operators that a compiler could treat differently from the others of their kind.
PATTERNS = {
    "shifted_relu6": lambda op: op.kind == "ADD" and op.activation == "RELU6" and len(op.computed_inputs) == 1,
    "channel_gate": lambda op: (
        op.kind == "MUL" and len(op.computed_inputs) == 2 and sum(x.shape[1:3] == (1, 1) for x in op.operands) == 1
    ),
    "one_pixel": lambda op: op.kind == "CONV_2D" and op.input(0).dtype == "int8" and op.input(0).shape[1:3] == (1, 1),
}


def install(folder, *outcomes, version=LAST_VERSION, refuse=(), fails_on=(), miscompiles=()):
    """Write `folder`/edgetpu_compiler. Each call of it takes the next outcome, and the last one repeats.

    An outcome is "compile" (the default), a key of FAILURES, "crash", "hang", "half_written", "no_output", "silent",
    "bad_status", "swapped_outputs", or {"replay": text, "files": {name: path}, "status": 0}.
    Kinds in `refuse` stay on the CPU with all that follows them. A kind in `fails_on` fails a model, but for a search.
    A kind in `miscompiles` gives wrong values. Each of the three also takes the keys of PATTERNS.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    plan = {"outcomes": outcomes or ["compile"], "version": version, "refuse": refuse, "fails_on": fails_on}
    (folder / "plan.json").write_text(json.dumps({**plan, "miscompiles": miscompiles}, default=str))
    command = " ".join(shlex.quote(str(part)) for part in (sys.executable, Path(__file__).resolve(), folder.resolve()))
    program = folder / "edgetpu_compiler"
    program.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && echo "Edge TPU Compiler version {version}" && exit\nexec {command} "$@"\n'
    )
    program.chmod(0o755)
    return program


def calls(program):
    """The arguments of each call so far, but for --version."""
    record = Path(program).with_name("calls.jsonl")
    return [json.loads(line) for line in record.read_text().splitlines()] if record.exists() else []


def hanging_processes(program):
    """The ids of the compiler and its child, once the outcome "hang" has begun."""
    record = Path(program).with_name("hanging.json")
    return json.loads(record.read_text()) if record.exists() else []


def unwrap(content):
    """The model that `wrap` was given. Raises ValueError for any other file."""
    start = content.index(_MARK) + len(_MARK)
    (size,) = struct.unpack_from("<Q", content, start)
    return content[start + 8 : start + 8 + size]


def wrap(model, min_runtime_version=14, streamed_bytes=0):
    """A compiled file with the inputs and outputs of `model`, which is a Graph or its bytes."""
    from flatbuffers import flexbuffers

    from edgetpu_pipeline.graph import Envelope, Graph, Operator, read_graph, write_graph

    graph = model if isinstance(model, Graph) else read_graph(model)
    # A zip of labels stays outside: inside, it would pass for the compiled file's own.
    bare = graph.but(envelope=dataclasses.replace(graph.envelope, archive=b""))
    content = write_graph(bare) if graph is model or graph.envelope.archive else model
    package = _package(_MARK + struct.pack("<Q", len(content)) + content, bytes(streamed_bytes), min_runtime_version)
    options = flexbuffers.Builder()
    with options.Map():
        options.Int("1", 0)
        options.Key("4")
        options._WriteBlob(package, append_zero=True, type_=flexbuffers.Type.STRING)  # String() takes only text.
    node = Operator(
        "CUSTOM", graph.inputs, graph.outputs, custom_code="edgetpu-custom-op", custom_options=bytes(options.Finish())
    )
    metadata = tuple(entry for entry in graph.envelope.metadata if entry[0] == "TFLITE_METADATA")
    envelope = Envelope("Exported from Subgraph.", metadata=metadata, archive=graph.envelope.archive)
    return write_graph(Graph(graph.inputs, graph.outputs, (node,), envelope=envelope))


def _package(cached, streamed, min_runtime_version):
    caching = _flatbuffer({6: cached, 13: 1, 14: 0xC0FFEE})
    execution = _flatbuffer({6: streamed, 13: 2, 14: 0xC0FFEE})
    return _flatbuffer({0: min_runtime_version, 1: _flatbuffer({0: [execution, caching]})}, b"DWN1")


def _flatbuffer(slots, identifier=None):
    """One table. Numbers take eight bytes, of which a reader of a narrower type sees the low ones."""
    import flatbuffers

    builder = flatbuffers.Builder()

    def offset_of(value):
        if isinstance(value, bytes):
            return builder.CreateString(value)
        offsets = [offset_of(item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    offsets = {slot: offset_of(value) for slot, value in slots.items() if not isinstance(value, int)}
    builder.StartObject(max(slots) + 1)
    for slot, value in slots.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            builder.PrependUint64Slot(slot, value, 0)
    builder.Finish(builder.EndObject(), identifier)
    return bytes(builder.Output())


def _parse(arguments, version):
    parser = argparse.ArgumentParser("edgetpu_compiler", allow_abbrev=False)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("-o", "--out_dir", type=Path, default=Path())
    parser.add_argument("-s", "--show_operations", action="store_true")
    parser.add_argument("-m", "--min_runtime_version", type=int)
    parser.add_argument("-n", "--num_segments", type=int, default=1)
    parser.add_argument("-a", "--enable_multiple_subgraphs", action="store_true")
    if version.startswith("16."):
        parser.add_argument("-d", "--search_delegate", action="store_true")
        parser.add_argument("-k", "--delegate_search_step", type=int)
        parser.add_argument("-t", "--timeout_sec", type=int)
    return parser.parse_args(arguments, argparse.Namespace(search_delegate=False))


def _is_among(op, names):
    return any(PATTERNS[name](op) if name in PATTERNS else op.kind == name for name in names)


def _miscompiled(graph, names):
    """Each such operator reads its input's channels back to front."""
    from edgetpu_pipeline.graph import Builder

    replacements = {}
    for op in (op for op in graph.operators if _is_among(op, names)):
        new, x = Builder(op.origin), max(op.computed_inputs, key=lambda tensor: tensor.size)
        backwards = new.constant(list(range(x.shape[-1]))[::-1], "int32")
        turned = new.emit("GATHER", [x, backwards], x.shape, axis=x.rank - 1)
        replacements[op] = [*new.operators, op.substitute({x: turned})]
    return graph.splice(replacements)


def _statuses(graph, plan, flags):
    statuses, blocked = {}, set()
    for op in graph.operators:
        feeders = {graph.producer(tensor) for tensor in op.operands}
        if any(tensor.dtype not in ("int8", "uint8") for tensor in (*op.computed_inputs[:1], *op.outputs)):
            status = "Operation is working on an unsupported data type"
        elif _is_among(op, plan["refuse"]):
            status = "Operation not supported"
        elif _is_among(op, plan["fails_on"]) or (feeders & blocked and not flags.enable_multiple_subgraphs):
            status = "More than one subgraph is not supported"
        else:
            status = "Mapped to Edge TPU"
        if status != "Mapped to Edge TPU" and "Mapped to Edge TPU" in statuses.values():
            blocked.add(op)
        statuses[op] = status
    return Counter((op.kind, status) for op, status in statuses.items())


def _segments(graph, count):
    """Equal runs of operators. A segment gives all that later ones read, and they find it by name."""
    from edgetpu_pipeline.graph import Graph

    for index in range(count):
        start, stop = (len(graph.operators) * edge // count for edge in (index, index + 1))
        own, later = graph.operators[start:stop], graph.operators[stop:]
        made = [tensor for op in own for tensor in op.outputs]
        inputs = dict.fromkeys(tensor for op in own for tensor in op.computed_inputs if tensor not in made)
        wanted = dict.fromkeys((*graph.outputs, *(tensor for op in later for tensor in op.operands)))
        yield Graph(tuple(inputs), tuple(tensor for tensor in wanted if tensor in made), own)


def _compile(graph, stem, outcome, plan, flags):
    from edgetpu_pipeline.graph import write_graph

    rows = _statuses(graph, plan, flags)
    mapped = sum(count for (_, status), count in rows.items() if status == "Mapped to Edge TPU")
    if outcome == "swapped_outputs":
        graph = graph.but(outputs=graph.outputs[::-1])
    runtime = flags.min_runtime_version or (14 if plan["version"].startswith("16.") else 13)
    content = wrap(_miscompiled(graph, plan["miscompiles"]), runtime) if mapped else write_graph(graph)
    output = flags.out_dir / f"{stem}_edgetpu.tflite"
    table = "\n".join(
        f"{kind:31}{count!s:11}{status}" for (kind, status), count in ((("Operator", "Status"), "Count"), *rows.items())
    )
    if outcome != "no_output":
        output.write_bytes(content[: len(content) // 2] if outcome == "half_written" else content)
    if outcome == "silent":
        return
    banner = f"Edge TPU Compiler version {plan['version']}"
    output.with_suffix(".log").write_text(f"{banner}\nInput: {stem}.tflite\nOutput: {output}\n\n{table}\n")
    print(f"\nModel compiled successfully in 1 ms.\n\nInput model: {stem}.tflite\nOutput model: {output}")
    print(f"On-chip memory used for caching model parameters: {len(content) / 1024:.2f}KiB")
    print("Off-chip memory used for streaming uncached model parameters: 0.00B")
    print(f"Number of Edge TPU subgraphs: {min(mapped, 1)}\nTotal number of operations: {len(graph.operators)}")
    if mapped < len(graph.operators):
        print(f"Number of operations that will run on Edge TPU: {mapped}")
        print(f"Number of operations that will run on CPU: {len(graph.operators) - mapped}")
    print(table if flags.show_operations else "See the operation log file for individual operation details.")


def _compile_all(outcome, plan, flags):
    from edgetpu_pipeline.graph import load_graph

    for path in flags.models:
        graph, count = load_graph(path), flags.num_segments
        if any(_is_among(op, plan["fails_on"]) for op in graph.operators) and not flags.search_delegate:
            sys.exit(FAILURES["internal_error"])
        for index, part in enumerate(_segments(graph, count) if count > 1 else [graph]):
            _compile(part, f"{path.stem}_segment_{index}_of_{count}" if count > 1 else path.stem, outcome, plan, flags)
    return 1 if outcome == "bad_status" else 0


def _replay(recording, flags):
    for name, source in recording.get("files", {}).items():
        shutil.copyfile(source, flags.out_dir / name)
    print(recording["replay"])
    return recording.get("status", 0)


def _hang(folder):
    child = subprocess.Popen(["sleep", "600"])
    (folder / "hanging.partial").write_text(json.dumps([os.getpid(), child.pid]))
    (folder / "hanging.partial").rename(folder / "hanging.json")
    time.sleep(600)


def _main(folder, arguments):
    plan = json.loads((folder / "plan.json").read_text())
    outcome = plan["outcomes"][min(len(calls(folder / "edgetpu_compiler")), len(plan["outcomes"]) - 1)]
    with (folder / "calls.jsonl").open("a") as record:
        record.write(json.dumps(arguments) + "\n")
    flags = _parse(arguments, plan["version"])
    if isinstance(outcome, dict):
        return _replay(outcome, flags)
    print(f"Edge TPU Compiler version {plan['version']}", flush=True)
    if outcome == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if outcome == "hang":
        _hang(folder)
    return FAILURES.get(outcome) or _compile_all(outcome, plan, flags)


if __name__ == "__main__":
    sys.exit(_main(Path(sys.argv[1]), sys.argv[2:]))
