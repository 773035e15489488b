"""Timing, against a clock that only the models advance."""

from types import SimpleNamespace

import pytest

import lrx
from lrx.evaluate import timing
from lrx.runtime.session import Session
from tests.graphs import normal, saved

LINEAR = "g (float[N, 8] x) => (float[N, ?] y) { y = MatMul(x, w) }"


def test_bench_reports_each_models_own_time_at_each_size(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    real_run = Session.run

    def run_for_a_millisecond_per_output_number(session, feeds):
        outputs = real_run(session, feeds)
        clock.now += 1e-3 * outputs["y"].size
        return outputs

    monkeypatch.setattr(Session, "run", run_for_a_millisecond_per_output_number)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    small = saved("small.onnx", LINEAR, w=normal(8, 2))
    large = saved("large.onnx", LINEAR, w=normal(8, 6))
    timings = lrx.bench(small, against=large, batch_sizes=[1, 4], seconds=0.1).timings
    assert [(each.model.stem, each.batch_size) for each in timings] == [
        (name, size) for size in (1, 4) for name in ("small", "large")
    ]
    for percentile in ("p50_ms", "p90_ms", "p99_ms"):
        assert [getattr(each, percentile) for each in timings] == pytest.approx([2, 6, 8, 24])
    assert [each.throughput for each in timings] == pytest.approx([500, 1000 / 6] * 2)
    assert [each.speedup for each in timings] == pytest.approx([3, None, 3, None])
    assert timings[0].speedup_range == pytest.approx((3, 3))
    assert [each.runs for each in timings] == [13, 13, 5, 5]  # rounds of 8 ms fill 0.1 s; there are never fewer than 5
