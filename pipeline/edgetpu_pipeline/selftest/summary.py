"""The selftest's result, as the terminal says it."""

from collections.abc import Iterator

from edgetpu_pipeline.edgetpu.target.hosts import HOSTS
from edgetpu_pipeline.records.selftest import ProbeResult, Selftest
from edgetpu_pipeline.support.wording import counted

_PREDICTIONS = {"maps": "predicted to map", "refused": "predicted to be refused", "unknown": "unknown before"}


def summary(found: Selftest, why_no_coral: str) -> Iterator[str]:
    results, run = found.probes, [each for each in found.probes if each.computed]
    mapped, differing = sum(each.compiled == "maps" for each in results), sum(each.disagrees for each in results)
    if results:
        yield (
            f"Compiler {found.versions['edgetpu_compiler']} mapped {mapped} of {counted(len(results), 'probe')}. "
            f"Verdicts that differ from the prediction: {differing}."
        )
    if run:
        right = sum(not each.is_miscomputed for each in run)
        yield f"On the Edge TPU, {right} of {len(run)} gave the CPU's answers."
    elif not found.host:
        yield f"Nothing was run on a Coral. {why_no_coral} For one on a board, add --board USER@HOST."
    worst_first = sorted(results, key=lambda each: (not each.is_miscomputed, not each.is_newly_refused))
    yield from (f"  {line}" for line in map(_finding, worst_first) if line)
    if unknown := [each.compiled == "maps" for each in results if each.predicted == "unknown"]:
        yield f"Of {counted(len(unknown), 'probe')} whose verdict was unknown, {sum(unknown)} mapped."
    if found.correction:
        yield f"The estimate for a {HOSTS[found.correction.host].name} is now calibrated by these times:"
    for each in found.timings:
        yield (
            f"  {each.model}: {each.measured:.2f} ms on the Edge TPU; "
            f"predicted {each.predicted:.2f} ms before, and {each.corrected:.2f} ms now"
        )


def _finding(result: ProbeResult) -> str:
    name, predicted = f"{result.form} ({result.elements:,} elements)", _PREDICTIONS[result.predicted]
    if result.computed == "wrong":
        return f"Miscomputed: {name} is {result.difference_lsb:g} LSB from the CPU's result."
    if result.computed == "crashed":
        return f"Miscomputed: {name} compiles, but fails or hangs on the Coral."
    if result.is_newly_refused:
        verdict = "Refused" if result.compiled == "refused" else "Failed to compile"
        return f"{verdict}: {name}, {predicted}. The compiler's reason: {result.reason or 'none'}."
    if result.compiled == "maps" and result.disagrees:
        return f"Maps: {name}, {predicted}."
    return ""
