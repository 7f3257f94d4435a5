"""Images a second in training, against a plain DataLoader loop: batches of 128 made-up images, cropped and flipped."""

import functools

import by_hand
from setting import NORMALIZE, machine, made_up, network_for, parser_for, timed

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.device import working
from hypotest.lab.training.loop import train
from hypotest.spec.models import Train

NETWORKS = {"resnet20": 1, "small_resnet": 1 / 2, "vgg11": 1 / 4}


def loop(data: Dataset, architecture: str, workers: int) -> float:
    model = network_for(data, None, architecture, NETWORKS[architecture]).module
    images = by_hand.Augmented(data.train.images.cpu(), data.train.labels.cpu(), NORMALIZE.mean, NORMALIZE.std)
    return timed(data.device, lambda: by_hand.train_one_epoch(model, images, data.device, workers))[0]


def engine(data: Dataset, architecture: str, precision: str) -> float:
    network = network_for(data, None, architecture, NETWORKS[architecture])
    options = Train(epochs=1, augment="crop_flip", precision=precision)
    with working(None, data.device):
        return timed(data.device, lambda: train(network, data.train, options, 0))[0]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--images", type=int, default=2560, help="in one timing; the best of three counts")
    parser.add_argument("--loaders", type=int, default=2, help="the DataLoader's processes; it is also tried with none")
    given = parser.parse_args()
    data = made_up(given.device, given.images, 10)
    print(machine(given.device))
    # All loops go first, so that they meet the memory allocator as a script of their own would.
    ways = {f"loop, {workers} loaders": functools.partial(loop, workers=workers) for workers in (0, given.loaders)}
    ways |= {f"engine, {kind}": functools.partial(engine, precision=kind) for kind in ("full", "mixed")}
    print(f"{'':18}" + "".join(f"{f'{name} x {width:g}':>22}" for name, width in NETWORKS.items()))
    for way, run in ways.items():
        rates = [given.images / min(run(data, name) for _ in range(3)) for name in NETWORKS]
        print(f"{way:18}" + "".join(f"{rate:22.0f}" for rate in rates), flush=True)


if __name__ == "__main__":
    main()
