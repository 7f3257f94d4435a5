"""The estimate of the remaining time, on a made-up clock."""

from types import SimpleNamespace

import pytest

from hypotest.spec import progress


def test_the_time_left_follows_the_pace_after_a_slow_phase(monkeypatch):
    clock, updates = SimpleNamespace(now=0), []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    tracker = progress.ProgressTracker(updates.append, total=100 + 5 * 400)
    for work_per_second in [1] * 100 + [5] * 60:
        clock.now += 1
        tracker.advance(work_per_second)
    assert updates[-1].seconds_left == pytest.approx(400 - 60)
