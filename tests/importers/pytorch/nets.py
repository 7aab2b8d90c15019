"""Tiny float models. This imports torch, so only a child process may import it."""

import dataclasses
from collections import namedtuple

import torch
from torch import nn
from torch.nn import functional

SHAPE = (1, 3, 8, 8)
Pair = namedtuple("Pair", ["scores", "features"])


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.dropout = nn.Dropout(0.5)
        self.head = nn.Linear(4, 5)
        nn.init.uniform_(self.stem[1].running_mean, -1, 1)

    def forward(self, image):
        x = self.stem(image)
        x += x.sigmoid()
        return self.head(self.dropout(x.mean((2, 3))))


class TwoInputs(nn.Module):
    def forward(self, left, right, scale=2.0):
        return {"sum": left + right.mean() * scale, "parts": [left.relu(), Pair(right.tanh(), None)], "count": 3}


@dataclasses.dataclass
class Result:
    logits: torch.Tensor


class Lambda(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def write_to_slices(x):
    y = x * 2
    earlier = y[:, 1:]
    y[:, :2].sigmoid_()
    y[..., 2:4, 0] = y[..., 2:4, 1] * 3
    y[:, 2] = 0.25
    return y, earlier + 1


def write_to_a_constant(x):
    out = torch.empty(1, 5, 8, 8)
    out[:, :3] = x
    out[:, 3:].copy_(x[:, :1])
    return out


def write_through_other_views(x):
    y = x - 0.5
    y.permute(0, 2, 3, 1).relu_()
    y.view(-1)[::5].add_(1)
    y.unsqueeze_(0)
    return y


def attention(x, layer):
    return layer(x.flatten(2).transpose(1, 2).repeat(1, 1, 2))


FLOAT = {
    "write_to_slices": lambda: Lambda(write_to_slices),
    "write_to_a_constant": lambda: Lambda(write_to_a_constant),
    "write_through_other_views": lambda: Lambda(write_through_other_views),
    "uneven_pool": lambda: nn.AdaptiveAvgPool2d((3, 5)),
    "shape_arithmetic": lambda: Lambda(lambda x: x.view(x.size(0), -1, x.shape[3] // 2) + torch.arange(4).type_as(x)),
    "resizes": lambda: Lambda(
        lambda x: (functional.interpolate(x, scale_factor=2), functional.interpolate(x, (5, 11), mode="bilinear"))
    ),
    "chunks": lambda: Lambda(lambda x: torch.cat(x.chunk(3, 1)[::-1], 1) * x.unbind(1)[0]),
    "attention": lambda: Lambda(attention, nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)),
    "decomposed": lambda: Lambda(lambda x: torch.addcdiv(x, x, x + 1) + torch.ops.aten._add_relu(x, -x / 2)),
    "channels_last": lambda: Lambda(
        lambda x, conv: conv(x.contiguous(memory_format=torch.channels_last)).relu_().flatten(1), nn.Conv2d(3, 2, 1)
    ),
    "half_inside": lambda: Lambda(lambda x: Result(x.half().exp().float())),
}
