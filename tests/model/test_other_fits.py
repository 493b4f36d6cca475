"""Simulating only the outermost fits, against simulating them all."""

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.model.engine.answers import figures_by_run
from cloudrudder.model.engine.simulator import Simulator
from cloudrudder.model.predict.other_fits import OtherFits
from cloudrudder.testbed.recording import RECORDING


@pytest.fixture(scope="module")
def fitted():
    return cr.fit(cr.read_traces(RECORDING))


@pytest.fixture
def run_counts(monkeypatch):
    counts, run = [], Simulator.run

    def counted(self, settings, seeds, *rest, **options):
        counts.append(len(seeds))
        return run(self, settings, seeds, *rest, **options)

    monkeypatch.setattr(Simulator, "run", counted)
    return counts


def with_all_fits(monkeypatch, model, **question):
    monkeypatch.setattr(OtherFits, "_outermost_changes", lambda *_: None)
    return model.predict(**question).latency_interval


@pytest.mark.parametrize("rate", [10, 16, 22])
def test_a_few_runs_give_nearly_the_same_interval(fitted, rate, run_counts, monkeypatch):
    few = fitted.predict(rate).latency_interval
    assert max(run_counts) == 8
    everyone = with_all_fits(monkeypatch, fitted, rate=rate)
    assert run_counts[-1] == 44
    assert few.mean + few.p95 == pytest.approx(everyone.mean + everyone.p95, rel=0.01)


def test_near_overload_every_fit_is_simulated(fitted, monkeypatch):
    today = fitted.predict()
    rate = 0.9 * today.rate / max(one.utilization for one in today.replicas.values())
    assert fitted.predict(rate).latency_interval == with_all_fits(monkeypatch, fitted, rate=rate)


def test_figures_of_each_run_are_numpys():
    random = np.random.default_rng(0)
    latencies, entries = random.exponential(size=(3, 400)), random.integers(0, 3, (3, 400))
    entries[2, entries[2] == 2] = 1
    found = figures_by_run(latencies, entries, [(0, 0.0), (1, 0.95), (2, 0.5)])
    for row, times, own in zip(found, latencies, entries, strict=True):
        assert row[0] == pytest.approx(times[own > 0].mean())
        assert row[1] == np.quantile(times[own == 1], 0.95, method="inverted_cdf")
    assert np.isnan(found[:, 2]).tolist() == [False, False, True]
