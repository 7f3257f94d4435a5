"""An ordinary training script, which does not import hypotest. Replace it with your own."""

import argparse
import json
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()

    images, labels = load_digits(return_X_y=True)
    images = images / 16  # The pixel values run from 0 to 16.
    n_train = 1200
    network = MLPClassifier((args.hidden,), learning_rate_init=0.01, max_iter=30, random_state=args.seed)
    network.fit(images[:n_train], labels[:n_train])
    accuracy = network.score(images[n_train:], labels[n_train:])
    (args.out / "metrics.json").write_text(json.dumps({"test_accuracy": accuracy, "train_loss": network.loss_}))


if __name__ == "__main__":
    main()
