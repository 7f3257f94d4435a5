"""Check and time hypotest on a GPU within a time limit, and save the results. It needs only torch and NumPy.

The parts are the self-check, the CUDA tests, and the benchmarks of BatchNorm swaps (the battery) and of training. The
benchmarks of attacks and of attention heads are added if their libraries are installed. Nothing is downloaded.

Each part runs in a process of its own, so a crash or a timeout affects no other part. The output folder gets
results.json and results.txt after each part, and each part's log. The exit status is 1 if a check failed or a part did
not finish. Missing a goal for speed is not a failure.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

BENCHMARKS = Path(__file__).resolve().parent
SECONDS_TO_FINISH = 5
"""The time that is kept back from the limit, to end the last part and save the results."""

Result = dict[str, Any]
"""A `name`, a `status` (ok, FAILED, skipped or measured), a `detail` in words, and any `figures` as numbers."""


class Part(NamedTuple):
    """A part of the run. The remaining time is divided among the remaining parts in proportion to their `share`."""

    share: float
    libraries: tuple[str, ...] = ()
    """The libraries that it needs besides torch and NumPy."""


PARTS = {
    "machine": Part(2),
    "selfcheck": Part(4),
    "cuda_tests": Part(3),
    "battery": Part(2),
    "training": Part(3),
    "attacks": Part(1, ("foolbox",)),
    "heads": Part(1, ("transformers", "polars")),
}
"""The parts, in the order in which they run. `gpu_parts.py` implements them."""


def find_missing_libraries(part: str) -> list[str]:
    return [library for library in PARTS[part].libraries if not importlib.util.find_spec(library)]


def run_part(part: str, seconds: float, arguments: argparse.Namespace) -> list[Result]:
    """Run a part for at most `seconds`, and return its results, including those from before a crash or a timeout."""
    results_file, log_file = arguments.out / f"{part}.jsonl", arguments.out / f"{part}.log"
    results_file.write_text("")
    # The code of this checkout is used, whether or not hypotest is installed.
    import_path = os.pathsep.join(filter(None, [str(BENCHMARKS.parent), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": import_path, "PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, BENCHMARKS / "gpu_parts.py", part, arguments.device, str(arguments.images), results_file]
    problem = None
    with log_file.open("wb") as log:
        try:
            status = subprocess.run(command, stdout=log, stderr=log, env=environment, timeout=seconds).returncode
        except subprocess.TimeoutExpired:
            problem = f"It was stopped after {seconds:.0f} s. Run it alone with --only {part}."
        else:
            if status:
                last_lines = log_file.read_text(errors="replace").strip().splitlines()[-2:]
                problem = f"It ended with status {status} (see {log_file.name}). {' '.join(last_lines)}"
    *complete_lines, _unfinished_line = results_file.read_text().split("\n")
    results = [json.loads(line) for line in complete_lines]
    if problem:
        results.append({"name": "the part did not finish", "status": "FAILED", "detail": problem})
    return results


def format_part(part: str, record: dict[str, Any]) -> str:
    lines = [f"{result['status']:<10}{result['name']}: {result['detail']}" for result in record["results"]]
    return "\n".join([f"{part} ({record['seconds']:.0f} s)", *lines, ""])


def count_statuses(report: dict[str, Any]) -> Counter[str]:
    return Counter(result["status"] for record in report["parts"].values() for result in record["results"])


def summarize(report: dict[str, Any]) -> str:
    counts = count_statuses(report)
    summary = f"{counts['ok']} passed, {counts['FAILED']} failed, {counts['skipped']} skipped."
    if report["not_run"]:
        summary += f" These parts have not run: {', '.join(report['not_run'])}."
    return summary


def save(report: dict[str, Any], folder: Path) -> None:
    """Write the report as JSON and as text. Each file is replaced at once, so it is never left incomplete."""
    sections = [format_part(part, record) for part, record in report["parts"].items()]
    texts = {"results.json": json.dumps(report, indent=1), "results.txt": "\n".join([*sections, summarize(report)])}
    for name, text in texts.items():
        temporary = folder / f"{name}.tmp"
        temporary.write_text(text + "\n", encoding="utf-8")
        temporary.replace(folder / name)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda", help="the device to check (default: cuda)")
    parser.add_argument("--out", type=Path, default=Path("build/gpu"), help="the output folder (default: build/gpu)")
    parser.add_argument("--seconds", type=float, default=480, help="the time limit for all parts (default: 480)")
    parser.add_argument("--images", type=int, default=10_000, help="the benchmarks' test images (default: 10000)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run (default: all)")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.seconds - SECONDS_TO_FINISH
    arguments.out.mkdir(parents=True, exist_ok=True)
    remaining = [part for part in PARTS if part in arguments.only]
    report: dict[str, Any] = {"device": arguments.device, "images": arguments.images, "parts": {}, "not_run": remaining}
    save(report, arguments.out)
    while remaining:
        part, start = remaining[0], time.monotonic()
        missing = find_missing_libraries(part)
        if missing:
            results = [{"name": part, "status": "skipped", "detail": f"needs {' and '.join(missing)}"}]
        else:
            all_shares = sum(PARTS[other].share for other in remaining if not find_missing_libraries(other))
            results = run_part(part, max(0, deadline - start) * PARTS[part].share / all_shares, arguments)
        remaining.remove(part)
        report["parts"][part] = {"seconds": round(time.monotonic() - start, 1), "results": results}
        save(report, arguments.out)
        print(format_part(part, report["parts"][part]), flush=True)
    print(f"{summarize(report)} The results are in {arguments.out}.")
    return 1 if count_statuses(report)["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
