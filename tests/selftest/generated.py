"""Writes what follows from the probes and the real compiled pairs: python -m tests.selftest.generated"""

import json
import re
from collections import defaultdict

from edgetpu_pipeline.edgetpu.target import precedents
from edgetpu_pipeline.edgetpu.target.forms import form_of
from edgetpu_pipeline.edgetpu.target.partition import predict
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import load_graph
from edgetpu_pipeline.recipe.compiler import major_version
from edgetpu_pipeline.rewrites.second_forms import avoiding
from edgetpu_pipeline.selftest.probes import probes
from tests.helpers.requirements import PROJECT, shared

PAGE = PROJECT / "docs" / "hardware-status.md"
MARK = "<!-- The rest of this page is generated. To update it: python -m tests.selftest.generated -->\n"


def mapped_in_real_pairs():
    folder, forms = shared("compiler/pairs"), set()
    for pair in json.loads((folder / "expected.json").read_text()):
        graph, on_cpu = load_graph(folder / f"{pair['name']}.tflite"), pair["cpu_op_indices"]
        if on_cpu is None:  # A log gives only counts, so the prediction stands in where it has the same.
            target = Target(major_version(pair["compiler_version"] or 16), "-a" in pair["flags"])
            on_cpu = predict(graph, target).cpu_op_indices
            if len(on_cpu) != sum(pair["cpu_ops"].values()):
                continue
        forms |= {form_of(op) for index, op in enumerate(graph.operators) if index not in on_cpu}
    return {str(form) for form in forms if form}


def second_form(graph):
    form = form_of(graph.operators[0])
    return avoiding(graph, lambda op: form_of(op) == form)


def table():
    """Forms that the rules refuse are left out, since no build that passes has them."""
    rows = defaultdict(lambda: defaultdict(dict))
    for graph in probes():
        form = form_of(graph.operators[0])
        if not precedents.has_precedent(form) and not predict(graph, Target()).cpu_op_indices:
            second = ", ".join(f"`{each.name}`" for each in second_form(graph).applied) or "None"
            rows[form.kind, second][", ".join(form.traits) or "plain"][form.dtype] = None
    lines = ["| Operator | Forms with no precedent | Second form |", "|---|---|---|"]
    for (kind, second), forms in sorted(rows.items()):
        names = (name if len(types) > 1 else f"{name} ({next(iter(types))})" for name, types in forms.items())
        lines.append(f"| {kind} | {'; '.join(names)} | {second} |")
    return "\n" + "\n".join(lines) + "\n"


if __name__ == "__main__":
    source = PROJECT / "pipeline" / "edgetpu_pipeline" / "edgetpu" / "target" / "precedents.py"
    precedents.SEEN = mapped_in_real_pairs()
    listing = "\n".join(sorted(precedents.SEEN))
    source.write_text(re.sub(r'(?s)(_LISTING = """\\\n).*?"""', rf'\g<1>{listing}\n"""', source.read_text()))
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + table())
