"""The kinds of host that a Coral is attached to, and their rates.

The USB 3 rates are the fit that `benchmarks/latency.py` prints. Its timings are those published by
iwatake2222/EdgeTPU_Analysis, fmfi-compbio/coral-benchmark, Google (coral.ai) and Ultralytics.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from edgetpu_pipeline.records.mapping import HostName


@dataclass(frozen=True)
class Host:
    """Milliseconds for a call, for each 10^6 bytes or elements, and for each 10^9 multiply-accumulates.

    `cycle` and `written_word` are in ticks of the clock. Inputs and streamed weights share the rate `upload`.
    """

    name: str
    call: float = 0.30
    cycle: float = 0.94
    written_word: float = 2.16
    upload: float = 2.91
    output: float = 15.0
    cpu_elements: float = 3.61
    cpu_macs: float = 70  # Not fitted: the pace of Google's CPU-only figures for MobileNet, ResNet and VGG.


_USB_3 = Host("desktop with USB 3")
# The others differ only where there is evidence. USB 2's rates are from EdgeTPU_Analysis, PCIe's from
# mouad-zouhdi/sparta-edgetpu and Jorgitou98/EdgeTPU-QuantRL-Evaluation, and the Dev Board's from Google.
HOSTS: Mapping[HostName, Host] = {
    "usb3": _USB_3,
    "usb2": replace(_USB_3, name="desktop with USB 2", call=0.37, upload=28.0, output=85.0),
    "pcie": replace(_USB_3, name="desktop with PCIe", call=0.12, upload=2.67, output=9.0),
    "dev-board": replace(_USB_3, name="Dev Board", upload=2.65, cpu_elements=33.0, cpu_macs=280),
}
