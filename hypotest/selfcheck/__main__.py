"""Run the self-check as `python -m hypotest.selfcheck`, on a machine that lacks the command line's dependencies."""

import argparse
import sys

from hypotest.selfcheck.command import check_device
from hypotest.spec.errors import InputError

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m hypotest.selfcheck", description=check_device.__doc__)
    parser.add_argument("--device", default="auto", metavar="auto|cpu|cuda|mps", help="the device to check")
    parser.add_argument(
        "--speed",
        default=True,
        action=argparse.BooleanOptionalAction,
        help="also compare the speed with plain PyTorch scripts",
    )
    arguments = parser.parse_args()
    try:
        sys.exit(0 if check_device(arguments.device, speed=arguments.speed) else 1)
    except InputError as error:
        parser.error(str(error))
