"""The self-check covers every kind, needs only torch and NumPy, and detects a device that gives wrong results."""

import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch

from hypotest.selfcheck import agreement
from hypotest.selfcheck.command import check_device
from hypotest.spec import conditions, measures, unlearning

BARE = """
import runpy, sys
absent = "PIL arviz matplotlib pingouin polars pooch pyarrow pydantic pymc rich ruamel safetensors scipy sklearn typer"
sys.modules.update(dict.fromkeys([*absent.split(), "chardet", "filelock", "psutil", "threadpoolctl", "transformers"]))
runpy.run_module("hypotest.selfcheck", run_name="__main__")
"""


def test_every_kind_has_a_case():
    cases = [*agreement.CONDITIONS.values(), *agreement.MEASURES.values(), *agreement.UNLEARNING.values()]
    cases += [part for case in agreement.LANGUAGE_MODEL_CASES.values() for part in case]
    kinds = (*conditions.STEP_KINDS, *measures.MEASURE_KINDS, *unlearning.METHOD_KINDS)
    assert [kind.selector_key for kind in kinds if not any(isinstance(case, kind) for case in cases)] == ["like"]
    assert agreement.CONDITIONS["like"].matched_control_draws


@pytest.mark.parametrize("speed", ["--no-speed", pytest.param("--speed", marks=pytest.mark.slow)])
def test_it_needs_only_torch_and_numpy(speed):
    result = subprocess.run([sys.executable, "-c", BARE, "--device", "cpu", speed], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "0 failed, 1 skipped" in result.stdout and "measure: probe" in result.stdout
    assert ("times as fast as a DataLoader loop" in result.stdout) == (speed == "--speed")


@pytest.mark.parametrize(
    ("errors", "expected_text"),
    [([0, 0.01, 0.01], "differs from the CPU"), ([0, 0, 1e-6], "not deterministic"), ([0, torch.nan] * 2, "nan")],
)
def test_a_device_that_computes_otherwise_fails(monkeypatch, capsys, errors, expected_text):
    under, errors = agreement._CaseRunner.run_condition, iter(errors)
    monkeypatch.setattr(agreement._CaseRunner, "run_condition", lambda *given: under(*given) * (1 + next(errors)))
    monkeypatch.setattr(agreement, "CONDITIONS", {"none": conditions.UnchangedCondition()})
    for cases in ("MEASURES", "LANGUAGE_MODEL_CASES", "UNLEARNING", "TRAINING"):
        monkeypatch.setattr(agreement, cases, {})
    assert not check_device("cpu", speed=False)
    assert expected_text in (printed := capsys.readouterr().out) and "Do not trust" in printed


@pytest.mark.slow
def test_a_healthy_device_with_other_kernels_passes(monkeypatch):
    """The CPU without oneDNN rounds differently, as a GPU does."""
    compared, working, calls = agreement._compare_with_cpu, agreement.compute_settings, iter(range(10**6))

    @contextmanager
    def with_other_kernels(threads, device):
        with working(threads, device), torch.backends.mkldnn.flags(enabled=next(calls) % 3 == 0, allow_tf32=None):
            yield

    def in_step(*given):
        nonlocal calls
        calls = iter(range(3))  # Each case runs on the CPU, and then twice on the device.
        return compared(*given)

    monkeypatch.setattr(agreement, "compute_settings", with_other_kernels)
    monkeypatch.setattr(agreement, "_compare_with_cpu", in_step)
    findings = list(agreement.run_device_checks(torch.device("cpu")))
    assert [finding for finding in findings if finding.status == "FAILED"] == []
    assert any("within 0e+00" not in finding.detail for finding in findings if finding.status == "ok")
