"""Grad-CAM on MobileNetV3, the way a tutorial might have it. Its heatmap differs on every run. Why?

python examples/mobilenet_tutorial.py IMAGE
camboard diagnose-script examples/mobilenet_tutorial.py --out out/script -- IMAGE
"""

import sys

import cv2
import matplotlib.pyplot as plt
import numpy as np
import timm
import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        pretrained = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True)
        self.features = nn.Sequential(pretrained.conv_stem, pretrained.bn1, *pretrained.blocks[:6])
        self.pool = nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1))
        self.classifier = nn.Sequential(
            nn.Linear(160, 80),
            nn.Hardswish(),
            nn.Dropout(0.2),
            nn.Linear(80, 1000),
        )

    def forward(self, batch):
        self.feature_maps = self.features(batch)
        self.feature_maps.retain_grad()
        return self.classifier(self.pool(self.feature_maps).view(1, -1))


photo = cv2.resize(cv2.imread(sys.argv[1]), (512, 512))[:, :, ::-1]
batch = torch.from_numpy(photo / 127.5 - 1).float().permute(2, 0, 1)[None]

model = Classifier().eval()
scores = model(batch)[0]
print("Top five classes:", scores.topk(5).indices.tolist())
scores.max().backward()

weights = model.feature_maps.grad.mean((2, 3), keepdim=True)
heat = (weights * model.feature_maps).mean(1)[0].relu().detach().numpy()
heat = cv2.resize(heat / (heat.max() or 1), (512, 512))
overlay = 0.4 * cv2.applyColorMap(np.uint8(255 * heat), cv2.COLORMAP_JET)[:, :, ::-1] + photo
plt.imshow(overlay / overlay.max())
plt.show()
