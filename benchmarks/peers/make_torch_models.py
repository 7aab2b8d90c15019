"""Saves one of torchvision's models as TorchScript, in float or as PyTorch's own tools quantize it.

Where the weights are trained, it also notes the top-1 accuracy that PyTorch itself gets on the evaluation photos.
"""

import argparse
import csv
import json
from pathlib import Path

import torch
import torchvision
from PIL import Image
from torch.ao import quantization
from torchvision.transforms import functional

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ENGINES = {"per-tensor": "qnnpack", "per-channel": "fbgemm"}  # FBGEMM's defaults also reduce the range.
PHOTOS_FOR_RANDOM_WEIGHTS = 8
BATCH = 4


def batches(paths, size):
    def load(path):
        image = Image.open(path).convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
        return functional.normalize(functional.to_tensor(image), MEAN, STD)

    return (torch.stack([load(path) for path in paths[at : at + BATCH]]) for at in range(0, len(paths), BATCH))


def float_model(args, photos):
    """The quantizable variants compute what the plain ones do, and have the stubs that quantization needs."""
    torch.manual_seed(0)
    options = {"aux_logits": False, "init_weights": False} if args.name in ("googlenet", "inception_v3") else {}
    model = getattr(torchvision.models.quantization, args.name)(**options)
    if args.pretrained:
        import timm

        model.load_state_dict(timm.create_model(args.pretrained, pretrained=True).state_dict())
        return model.eval()
    # With the initial statistics, the signal dies out on its way through. With fitted ones and no bias, every ReLU
    # cuts through the middle of its input, and the net magnifies noise as no trained one does.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
            module.bias.fill_(1.5)
    for batch in batches(photos, args.size):
        model.train()(batch)
    return model.eval()


def quantized(model, args, photos):
    torch.backends.quantized.engine = ENGINES[args.form]
    model.fuse_model(is_qat=False)
    model.qconfig = quantization.get_default_qconfig(ENGINES[args.form])
    quantization.prepare(model, inplace=True)
    for batch in batches(photos, args.size):
        model(batch)
    return quantization.convert(model)


def top_1(model, folder, size):
    with (folder / "labels.csv").open(newline="") as file:
        rows = list(csv.reader(file))[1:]
    chosen = torch.cat([model(batch).argmax(1) for batch in batches([folder / row[0] for row in rows], size)])
    return 100 * (chosen == torch.tensor([int(row[1]) for row in rows])).double().mean().item()


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("name")
    parser.add_argument("form", choices=["float", *ENGINES])
    parser.add_argument("size", type=int)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--pretrained", help="the name of timm's weights")
    args = parser.parse_args()
    photos = sorted((args.data / "calibration").glob("*.jpg"))[: None if args.pretrained else PHOTOS_FOR_RANDOM_WEIGHTS]
    model = float_model(args, photos)
    if args.form != "float":
        model = quantized(model, args, photos)
    torch.jit.trace(model, torch.zeros(1, 3, args.size, args.size), check_trace=False).save(args.out)
    accuracy = top_1(model, args.data / "evaluation", args.size) if args.pretrained else None
    args.out.with_suffix(".json").write_text(json.dumps({"top-1": accuracy}))


if __name__ == "__main__":
    main()
