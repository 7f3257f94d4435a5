"""Synthetic scenes of handwritten digits with their masks, and a small U-Net that segments them."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

SIDE = 32
DIGIT_SIDE = 16
IGNORED = 255


def make_scenes(sample: str = "study"):
    """Return 600 training and 200 test scenes (99 in the pilot), in which three digits lie on a mottled background.

    The 1,797 digits of scikit-learn are divided between the training scenes, the pilot's test scenes and the study's.
    No digit is in two test scenes, so these are independent of each other. `sample` is "pilot" or "study".
    """
    digits = load_digits()
    order = np.random.RandomState(0).permutation(len(digits.target))
    test_digits = {"pilot": order[:297], "study": order[297:897]}[sample]
    train_digits = np.random.RandomState(1).choice(order[897:], 1800)
    return compose(digits, train_digits, seed=2), compose(digits, test_digits, seed=3 if sample == "pilot" else 4)


def compose(digits, chosen, seed):
    """Put three digits into each scene. A pixel of a digit d has the class d + 1, and the background has class 0."""
    random = np.random.RandomState(seed)
    images, masks = [], []
    for scene_digits in chosen.reshape(-1, 3):
        image = 0.1 + 0.3 * enlarge(random.rand(4, 4), SIDE)
        mask = np.zeros((SIDE, SIDE), dtype=np.uint8)
        for digit, quarter in zip(scene_digits, random.permutation(4), strict=False):
            top, left = DIGIT_SIDE * (quarter // 2), DIGIT_SIDE * (quarter % 2)
            window = slice(top, top + DIGIT_SIDE), slice(left, left + DIGIT_SIDE)
            ink = enlarge(digits.images[digit] / 16, DIGIT_SIDE)
            image[window] += ink * (random.uniform(0.7, 1) - image[window])
            mask[window][ink > 0.3] = IGNORED  # The faint edges of the strokes are not scored.
            mask[window][ink > 0.5] = digits.target[digit] + 1
        images.append((255 * image).round().astype(np.uint8))
        masks.append(mask)
    return np.stack(images)[:, None], np.stack(masks)


def enlarge(image, side):
    return functional.interpolate(torch.from_numpy(image)[None, None], side, mode="bilinear")[0, 0].numpy()


def convolution(in_channels, out_channels, stride=1):
    layers = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False), nn.BatchNorm2d(out_channels), nn.ReLU()
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """A U-Net with one skip connection and six BatchNorm layers."""

    def __init__(self, classes=11):
        super().__init__()
        self.stem = convolution(1, 8)
        self.body = nn.Sequential(
            convolution(8, 16, 2), convolution(16, 32, 2), convolution(32, 32), convolution(32, 16)
        )
        self.merge = convolution(8 + 16, 16)
        self.head = nn.Conv2d(16, classes, 1)

    def forward(self, images):
        fine = self.stem(images)
        coarse = functional.interpolate(self.body(fine), scale_factor=4)
        return self.head(self.merge(torch.cat([fine, coarse], dim=1)))
