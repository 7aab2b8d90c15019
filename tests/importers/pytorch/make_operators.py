"""Exports a tiny model for each operator, and for each way to quantize."""

import torch
from torch import nn
from torch.ao import quantization

from tests.importers.pytorch import nets, quantized_nets
from tests.importers.pytorch.exporting import SHAPED, export_made_by, save
from tests.importers.pytorch.nets import Lambda

FAULTY = {
    "unsupported": lambda: nn.Sequential(Lambda(torch.special.i0), Lambda(lambda x: x.lgamma().digamma())),
    "branches": lambda: nn.Sequential(Lambda(lambda x: x if x.sum() > 0 else -x)),
    "through_numpy": lambda: Lambda(lambda x: x + torch.from_numpy(x.numpy() * 2)),
    "refused_arguments": lambda: nn.Sequential(nn.Identity(), nn.AdaptiveMaxPool2d(3)),
    "random": lambda: Lambda(lambda x: x * x.new_empty(1).bernoulli_(0.9)),
    "no_quant_stub": lambda: quantized_nets.eager(nn.Conv2d(3, 2, 1))[1:],
    "no_tensors": lambda: Lambda(lambda x: "done"),
    "only_prepared": lambda: quantization.HistogramObserver(),
}

if __name__ == "__main__":
    makers = nets.FLOAT | quantized_nets.QUANTIZED | FAULTY | {"small": nets.Small}
    outcomes = {name: export_made_by(make, **SHAPED) for name, make in makers.items()}
    shapes = {"right": (1, 2), "left": nets.SHAPE}
    outcomes["two_inputs"] = export_made_by(nets.TwoInputs, input_shapes=shapes)
    outcomes["one_output"] = export_made_by(nets.TwoInputs, input_shapes=shapes, outputs=["parts_0"])
    outcomes["nested_inputs"] = export_made_by(
        lambda: (Lambda(lambda x: x["a"] - x["b"][0]), ({"a": torch.ones(1, 2), "b": [torch.ones(1, 1)]},))
    )
    outcomes["no_shape"] = export_made_by(nets.Small)
    outcomes["wrong_layout"] = export_made_by(nets.Small, input_shapes={"": (1, 8, 8, 3)})
    save(outcomes)
