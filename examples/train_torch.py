"""Trains a small PyTorch classifier in a few seconds, to stand in for yours: train_torch.py FILE.pt2"""

import sys
from pathlib import Path

import torch
from clothes import images_and_labels
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(1, 16, 3, stride=2),
    nn.ReLU(),
    nn.Conv2d(16, 16, 3, stride=2),
    nn.ReLU(),
    nn.Flatten(),
    nn.Linear(16 * 6 * 6, 10),
)
images, labels = map(torch.from_numpy, images_and_labels())
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(40):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images[:, None]), labels).backward()
    optimizer.step()

file = Path(sys.argv[1])
file.parent.mkdir(parents=True, exist_ok=True)
torch.export.save(torch.export.export(model.eval(), (torch.zeros(1, 1, 28, 28),)), file)
