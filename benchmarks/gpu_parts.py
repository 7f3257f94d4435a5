"""The parts of `gpu.py`, which runs this file once for each as `gpu_parts.py PART DEVICE IMAGES RESULTS_FILE`.

Each result is appended to the file as a line of JSON as soon as it is known.
"""

import json
import os
import platform
import runpy
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from unittest import SkipTest

import numpy as np
import torch
from gpu import BENCHMARKS, Result

from hypotest.lab.device import choose_device
from hypotest.selfcheck import speed
from hypotest.selfcheck.agreement import run_device_checks
from hypotest.selfcheck.fixtures import build_benchmark_network, describe_machine, make_synthetic_dataset

BATTERY_GOAL = 5
"""How many times as fast as the plain script the swaps are meant to be on a GPU."""
TRAINING_GOAL = 3
"""How many times as fast as the best DataLoader loop training is meant to be on a GPU."""
HEADS_MODEL = "openai-community/gpt2"


def report_machine(device: torch.device, n_images: int) -> Iterator[Result]:
    versions = f"Python {platform.python_version()}, NumPy {np.__version__}, CUDA {torch.version.cuda or 'absent'}"
    detail = f"{describe_machine(device)}; {versions}; {os.cpu_count()} CPU cores"
    yield {"name": "device", "status": "measured", "detail": detail}


def run_selfcheck(device: torch.device, n_images: int) -> Iterator[Result]:
    for result in run_device_checks(device):
        yield result._asdict()


def run_cuda_tests(device: torch.device, n_images: int) -> Iterator[Result]:
    # The folder "tests" has no __init__.py, so any installed package of that name would be imported in its place.
    sys.modules["tests"] = types.ModuleType("tests")
    sys.modules["tests"].__path__ = [str(BENCHMARKS.parent / "tests")]
    from tests.lab.cuda_checks import CHECKS

    for name, check in CHECKS.items():
        try:
            check(device)
        except SkipTest as reason:
            yield {"name": name, "status": "skipped", "detail": str(reason)}
        except Exception as error:
            traceback.print_exc()
            yield {"name": name, "status": "FAILED", "detail": " ".join(f"{type(error).__name__}: {error}".split())}
        else:
            yield {"name": name, "status": "ok", "detail": "passed"}


def compare_with_goal(name: str, comparison: str, goal: int, device: torch.device, **figures: float) -> Result:
    """Return the result of a benchmark. `figures` includes its `speedup`."""
    outcome = "is met" if figures["speedup"] >= goal else "is missed"
    if device.type == "cpu":
        outcome = "applies only to a GPU"
    detail = f"{figures['speedup']:.2f} times as fast as {comparison}. The goal of {goal} times {outcome}."
    return {"name": name, "status": "measured", "detail": detail, "figures": figures | {"goal": goal}}


def time_battery(device: torch.device, n_images: int) -> Iterator[Result]:
    """Time the swaps twice, because the first time includes loading and choosing the GPU's kernels."""
    data = make_synthetic_dataset(device, n_train=5 * n_images, n_test=n_images)
    for repetition in ("first run", "second run"):
        timing = speed.benchmark_swaps(build_benchmark_network(data), data)
        script_seconds, hypotest_seconds = timing.baseline_timing.total_seconds, timing.hypotest_timing.total_seconds
        yield compare_with_goal(
            f"swaps in a ResNet-20, {repetition}",
            f"the script ({hypotest_seconds:.2f} s against {script_seconds:.2f} s)",
            BATTERY_GOAL,
            device,
            speedup=timing.speedup,
            script_seconds=script_seconds,
            hypotest_seconds=hypotest_seconds,
        )
        yield {
            "name": f"accuracies, {repetition}",
            "status": "ok" if timing.agrees else "FAILED",
            "detail": f"differ from the script's by {timing.max_difference_in_correct_images} of {n_images:,} images",
        }


def time_training(device: torch.device, n_images: int) -> Iterator[Result]:
    """Time training in each precision, against the faster of a loop with and a loop without loader processes."""
    data = make_synthetic_dataset(device, n_train=3 * n_images, n_test=10)
    rates = speed.benchmark_training(data, "resnet20", loader_workers=min(8, os.cpu_count() or 1), repeats=2)
    loops = [variant for variant in rates if variant.startswith(speed.BASELINE_PREFIX)]
    best_loop = max(loops, key=rates.__getitem__)
    for variant, rate in rates.items():
        if variant.startswith(speed.HYPOTEST_PREFIX):
            yield compare_with_goal(
                f"training a ResNet-20 in {variant.removeprefix(speed.HYPOTEST_PREFIX)} precision",
                f"a DataLoader {best_loop} ({rate:,.0f} against {rates[best_loop]:,.0f} images a second)",
                TRAINING_GOAL,
                device,
                speedup=rate / rates[best_loop],
                loop_images_per_second=rates[best_loop],
                hypotest_images_per_second=rate,
            )


def run_benchmark_script(name: str, *options: str) -> Iterator[Result]:
    """Run another script of this folder, and return what it prints as one result."""
    sys.argv = [name, *options]
    with redirect_stdout(StringIO()) as output:
        runpy.run_path(str(BENCHMARKS / name), run_name="__main__")
    yield {"name": name, "status": "measured", "detail": output.getvalue().strip()}


def time_attacks(device: torch.device, n_images: int) -> Iterator[Result]:
    share = min(1, n_images / 100_000)  # The script has 10,000 images, and a tenth of `n_images` are attacked.
    yield from run_benchmark_script("attacks.py", "--device", str(device), "--share", str(share))


def time_heads(device: torch.device, n_images: int) -> Iterator[Result]:
    from huggingface_hub import try_to_load_from_cache

    if isinstance(try_to_load_from_cache(HEADS_MODEL, "model.safetensors"), str):
        yield from run_benchmark_script("heads.py", "--device", str(device), "--model", HEADS_MODEL)
    else:
        yield {"name": "heads", "status": "skipped", "detail": f"needs {HEADS_MODEL} in the Hugging Face cache"}


PART_FUNCTIONS = {
    "machine": report_machine,
    "selfcheck": run_selfcheck,
    "cuda_tests": run_cuda_tests,
    "battery": time_battery,
    "training": time_training,
    "attacks": time_attacks,
    "heads": time_heads,
}

if __name__ == "__main__":
    part, device_name, images, results_path = sys.argv[1:]
    with Path(results_path).open("a") as results_file:
        for part_result in PART_FUNCTIONS[part](choose_device(device_name), int(images)):
            print(json.dumps(part_result), file=results_file, flush=True)
