"""Images a second in training, against a plain DataLoader loop: batches of 128 made-up images, cropped and flipped."""

from setting import parser_for

from hypotest.selfcheck import speed
from hypotest.selfcheck.fixtures import describe_machine, make_synthetic_dataset

NETWORKS = {"resnet20": 1, "small_resnet": 1 / 2, "vgg11": 1 / 4}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--images", type=int, default=2560, help="in one timing; the best of three counts")
    parser.add_argument("--loaders", type=int, default=2, help="the DataLoader's processes; it is also tried with none")
    given = parser.parse_args()
    data = make_synthetic_dataset(given.device, given.images, 10)
    print(describe_machine(given.device))
    rates = [speed.benchmark_training(data, name, width, given.loaders) for name, width in NETWORKS.items()]
    print(f"{'':18}" + "".join(f"{f'{name} x {width:g}':>22}" for name, width in NETWORKS.items()))
    for way in rates[0]:
        print(f"{way:18}" + "".join(f"{own[way]:22.0f}" for own in rates))


if __name__ == "__main__":
    main()
