"""Train a small network on 100 handwritten digits, and test it on clean and on grainy images."""

import argparse
import json
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, required=True)
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--noise", type=float, default=0.0)
args = parser.parse_args()

x, y = load_digits(return_X_y=True)
x_train, x_test, y_train, y_test = train_test_split(x / 16, y, train_size=100, stratify=y, random_state=1)

# Make 20 copies of each training image, and add Gaussian noise to their pixels.
rng = np.random.default_rng(args.seed)
x_train, y_train = np.tile(x_train, (20, 1)), np.tile(y_train, 20)
x_train += rng.normal(0, args.noise, x_train.shape)

network = MLPClassifier((64,), learning_rate_init=0.01, max_iter=30, random_state=args.seed)
network.fit(x_train, y_train)

x_grainy = x_test + rng.normal(0, 0.3, x_test.shape)
metrics = {"clean_acc": network.score(x_test, y_test), "grainy_acc": network.score(x_grainy, y_test)}
(args.out / "metrics.json").write_text(json.dumps(metrics))
