"""Fits the latency estimate to published timings, and gives its error on families of networks that it has not seen.

    python -m benchmarks.latency

It reads `device/timings.csv` and `compiler/pairs/` in the folder of third-party files (see docs/architecture.md).
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from edgetpu_pipeline.edgetpu.target.cost import frame_time
from edgetpu_pipeline.edgetpu.target.cycles import cache_bytes
from edgetpu_pipeline.edgetpu.target.latency import HOSTS, Host, frame_milliseconds
from edgetpu_pipeline.edgetpu.target.workload import CpuWork, Workload
from edgetpu_pipeline.graph import Builder, Tensor, load_graph
from tests.helpers.requirements import shared

Row = dict[str, str]

FITTED_HOSTS = ("iw_10W_usb3", "fmfi_usb3", "desktop_usb3", "pi5_usb3")
UNFITTED_HOSTS = {
    "iw_5W_usb3": HOSTS["usb3"],
    "m1_usb3": HOSTS["usb3"],
    "windows_usb": HOSTS["usb3"],
    "iw_10W_usb2": HOSTS["usb2"],
    "villarrubia_pcie": HOSTS["pcie"],
}
REAL_FAMILIES = ("mobilenet", "movenet", "deeplab", "posenet", "yolo")
RATES = ("call", "cycle", "written_word", "upload", "output", "cpu_elements")
# The timed models whose files are at hand, by their names in the table.
FILES = {
    "mobilenet_v1_0.25_128": "mobilenet_v1_025",
    "mobilenet_v2_1.0_224": "mobilenet_v2",
    "movenet_lightning": "movenet_lightning",
    "posenet_353x481": "posenet_353x481",
    "deeplabv3_mnv2": "deeplabv3_pascal",
    "deeplab_edgetpu_slim": "deeplab_slim_cityscapes",
}


def timings(*hosts: str) -> list[Row]:
    with shared("device/timings.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["host"] in hosts]


def predicted(row: Row, host: Host) -> float:
    work = Workload(
        cycles=int(row["graph_steps"]),
        written_words=int(row["written_words"]),
        input_bytes=int(row["input_bytes"]),
        output_bytes=int(row["output_bytes_padded"]),
        streamed_bytes=int(row["streamed_bytes"]),
        cpu=CpuWork(int(row["cpu_macs"]), int(row["cpu_elements"])),
    )
    return frame_milliseconds(work, host)


def errors(rows: Iterable[Row], host: Host) -> list[float]:
    return [abs(predicted(row, host) / float(row["latency_ms"]) - 1) for row in rows]


def fit(rows: Sequence[Row]) -> Host:
    """Least squares on the relative error, with each family weighted alike. A rate that turns negative is dropped."""
    free = replace(HOSTS["usb3"], cpu_macs=0, **dict.fromkeys(RATES, 0))
    sizes = Counter(row["family"] for row in rows)
    weights = np.array([sizes[row["family"]] ** -0.5 for row in rows])
    scales = weights / [float(row["latency_ms"]) for row in rows]
    names = list(RATES)
    while True:
        terms = np.array([[predicted(row, replace(free, **{name: 1})) for name in names] for row in rows])
        rates = np.linalg.lstsq(terms * scales[:, None], weights)[0]
        if rates.min() >= 0:
            return replace(free, cpu_macs=HOSTS["usb3"].cpu_macs, **dict(zip(names, rates.tolist(), strict=True)))
        del names[rates.argmin()]


def held_out_errors() -> dict[str, list[float]]:
    rows = timings(*FITTED_HOSTS)
    return {
        family: errors(
            (row for row in rows if row["family"] == family), fit([row for row in rows if row["family"] != family])
        )
        for family in dict.fromkeys(row["family"] for row in rows)
    }


def file_errors() -> dict[str, float]:
    """From the file alone, so with our own cycles and our own prediction of what maps."""
    found = {}
    for row in timings("desktop_usb3"):
        if name := FILES.get(row["model"]):
            inference = frame_time(load_graph(shared(f"compiler/pairs/{name}.tflite"))).inference
            assert inference
            found[name] = inference.value / float(row["latency_ms"]) - 1
    return found


def footprint_errors() -> list[float]:
    """Networks of five 3x3 convolutions, against the cached and streamed bytes in their compiler's logs."""
    found = []
    for row in timings("villarrubia_pcie"):
        if match := re.fullmatch(r"conv3x3_64x64_5x(\d+)", row["model"]):
            builder, x = Builder(), Tensor("x", (1, 64, 64, 3), "float32")
            for _ in range(5):
                x = builder.conv(x, np.zeros((int(match[1]), 3, 3, x.shape[-1]), np.float32))
            logged = float(row["cached_log_mib"]) * 2**20 + int(row["streamed_bytes"])
            found.append(abs(sum(map(cache_bytes, builder.operators)) / logged - 1))
    return found


def show(title: str, found: Sequence[float]) -> None:
    within = sum(error <= 0.2 for error in found)
    print(f"| {title} | {len(found)} | {median(found):.1%} | {max(found):.1%} | {within} |")


def main() -> None:
    fitted, held_out = fit(timings(*FITTED_HOSTS)), held_out_errors()
    print("Fitted on all:", ", ".join(f"{name} {getattr(fitted, name):.2f}" for name in RATES))
    print("\n| Rows | Count | Median error | Worst | Within 20% |\n|---|---|---|---|---|")
    show("USB 3, each family held out", [error for found in held_out.values() for error in found])
    show("The real networks among them", [error for family in REAL_FAMILIES for error in held_out[family]])
    for family, found in held_out.items():
        show(f"Held out: {family}", found)
    show("Fitted on all: iw_10W_usb3", errors(timings("iw_10W_usb3"), HOSTS["usb3"]))
    show("Fitted on all: real files, from the file alone", list(map(abs, file_errors().values())))
    for name, host in UNFITTED_HOSTS.items():
        show(f"{name}, as a {host.name}", errors(timings(name), host))
    show("Cache footprints", footprint_errors())


if __name__ == "__main__":
    main()
