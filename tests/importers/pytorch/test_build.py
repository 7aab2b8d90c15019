"""From a function to a report, with PyTorch in its own processes."""

import pytest

from edgetpu_pipeline import Recipe, build_edgetpu
from tests.helpers.small_project import write_pictures

NET = """
import torch
from torch import nn
from torch.ao import quantization

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = quantization.QuantWrapper(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 3, 1)))

    def forward(self, unused, image):
        features = self.body(image)
        return {"features": features, "mean": features.mean((2, 3))}

def quantized():
    net = Net().eval()
    net.qconfig = quantization.get_default_qconfig("qnnpack")
    quantization.prepare(net, inplace=True)(None, torch.rand(4, 3, 16, 16))
    return quantization.convert(net)
"""


@pytest.mark.slow
def test_a_quantized_model_is_built_and_compared_with_pytorch(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    write_pictures(tmp_path / "photos", 12, seed=0)
    keys = {
        "model": f"{tmp_path / 'net.py'}:quantized",
        "source.input_shapes": {"unused": "1,2", "image": "1,3,16,16"},
        "source.outputs": "features",
        "data.calibration": tmp_path / "photos",
        "preprocess.preset": "unit",
        "output.folder": tmp_path / "out",
    }
    report = build_edgetpu(Recipe.from_keys(keys))
    assert report.passed and report.source_format == "torch_function"
    assert not report.mapping.cpu_op_indices
    assert report.parity.framework.startswith("PyTorch")
    (output,) = report.parity.outputs
    assert output.name == "features" and output.mean.value < 0.5
    assert (tmp_path / "out" / "net_quant.tflite").is_file()
