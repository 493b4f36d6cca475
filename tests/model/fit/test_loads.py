"""Loads that were recorded are evidence, and intervals widen for those that were not."""

import csv
import math
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import cloudrudder as cr
from benchmarks.inputs import FACEDETECT_FIELDS, FACEDETECT_GROUP
from benchmarks.reference.system import Application, Host, Peer, dependency, service
from cloudrudder.model.engine.answers import standard_questions
from cloudrudder.model.fitted.calibration import Calibration
from cloudrudder.model.fitted.trend import Trend
from tests.recording import SERVER, Span, write_otlp

MEDIA = {25: (23.7, 0.0172), 75: (72.4, 0.0196), 100: (99.9, 0.0244), 150: (148.0, 0.0346)}
"""By nominal load: the measured rate and p95."""


def arrivals(rate, count, seed):
    return np.cumsum(np.random.default_rng(seed).exponential(1 / rate, count))


def with_hidden_queue(rate, count, seed=0):
    """Eight pods, whose spans all include a turn at one lock that no trace shows."""
    random, free, spans = np.random.default_rng(seed + 100), 0.0, []
    for trace, start in enumerate(arrivals(rate, count, seed).tolist(), 1):
        free = max(free, start) + random.exponential(0.01)
        pod = f"s-{random.integers(8)}"
        spans.append(Span(trace, 1, 0, SERVER, "s", pod, "GET /", start, free + 0.005))
    return spans


def unqueued(work, seed):
    pairs = enumerate(zip(arrivals(10, len(work), seed).tolist(), work.tolist(), strict=True), 1)
    return [Span(trace, 1, 0, SERVER, "s", "s", "GET /", t, t + took) for trace, (t, took) in pairs]


def true_p95(rate):
    """The time in an M/M/1 queue is exponential."""
    return 0.005 + math.log(20) / (100 - rate)


def fit_all(tmp_path, recordings, **options):
    tables = [cr.read_traces(write_otlp(tmp_path / "f", spans)) for spans in recordings]
    return cr.fit(tables, **options)


def covers(prediction, p95):
    low, high = prediction.latency_interval.p95
    return low <= p95 <= high


def test_chance_crowds_at_one_load_show_a_queue_that_the_model_lacks(tmp_path):
    model = fit_all(tmp_path, [with_hidden_queue(40, 6000)], cores={"s": 16})
    # The mean is 5 ms + 1 / (100 - rate), and the model's own queues are empty.
    assert model.recording.trend.slopes[0] == pytest.approx(40 / 60**2 / (0.005 + 1 / 60), rel=0.4)
    assert model.predict(65).latency.p95 > 1.2 * model.predict().latency.p95
    assert all(covers(model.predict(rate), true_p95(rate)) for rate in (10, 55, 65))


def test_an_earlier_load_is_predicted_as_it_was_measured(tmp_path):
    recordings = [with_hidden_queue(rate, 4000, seed) for seed, rate in enumerate((15, 55))]
    model = fit_all(tmp_path, recordings, cores={"s": 16})
    assert model.predict(15).latency.p95 == pytest.approx(true_p95(15), rel=0.15)
    assert all(covers(model.predict(rate), true_p95(rate)) for rate in (15, 35, 55, 70))
    model.save(tmp_path / "m")
    assert cr.load(tmp_path / "m").predict(15) == model.predict(15)


def test_load_that_moves_on_a_system_that_fits_the_model_corrects_nothing(reference, tmp_path):
    services = [service("s", [Host("s", 2)], [0.03])]
    application = Application(0, "", 35.0, services, load=(0.3, 0.6, 1.0))
    model = cr.fit(cr.read_traces(reference.record(application, 450, tmp_path / "f.json")))
    loads = model.recording.trend.loads
    assert sorted(np.divide(loads, loads[0])) == pytest.approx([0.3, 0.6, 1], rel=0.08)
    assert not any(model.recording.trend.slopes)


def test_recordings_at_one_load_that_disagree_widen_the_interval(tmp_path):
    def width(means):
        random = np.random.default_rng(100)
        recordings = [unqueued(random.gamma(16, one / 16, 1500), n) for n, one in enumerate(means)]
        model = fit_all(tmp_path, recordings, cores={"s": 16}, back_test=False)
        low, high = model.predict().latency_interval.mean
        return high / low

    assert width([0.02, 0.02, 0.02]) < 1.1 < 1.4 < width([0.015, 0.025, 0.02])


@pytest.mark.parametrize(
    ("slow", "kept"), [((3300, 3600), 4000), ((600, 900), 4000), ((3300, 4000), 700)]
)
def test_a_slow_spell_that_passes_is_no_deploy(tmp_path, slow, kept):
    work = np.random.default_rng(1).gamma(4, 0.005, 4000)
    work[slice(*slow)] *= 3
    model = fit_all(tmp_path, [unqueued(work, 0)], cores={"s": 16}, back_test=False)
    assert model.recording.requests == pytest.approx(kept, abs=100)


def test_the_distance_from_the_recording_is_by_replica_and_not_by_rate(tmp_path):
    model = fit_all(tmp_path, [with_hidden_queue(2, 2000)], cores={"s": 16}, back_test=False)

    def margin(prediction):
        return prediction.latency_interval.p95[1] / prediction.latency.p95

    assert margin(model.predict("8x")) > 1.5
    assert margin(model.replace(replicas={"s": 64}).predict("8x")) < 1.15


@pytest.mark.parametrize("factor", [0.6, 1.3])
def test_a_miss_in_the_wait_for_slots_moves_neither_an_idle_system_nor_longer_queues(factor):
    simulated, questions = np.full(4, 1.0), standard_questions(1)
    calibration = Calibration(simulated, np.full(4, math.log(factor)), np.zeros(4))
    trend = Trend((0.5,), (0, 0, 0, 0), (0, 0, 0, 0), 0, idle=(0.2,) * 4)

    def predicted(seconds):
        return seconds * calibration.factors_at(questions, np.full(4, seconds), trend, 0.5)[2]

    assert list(map(predicted, (0.2, 1.0, 5.0))) == pytest.approx([0.2, factor, 4 + factor])


@pytest.fixture(scope="module")
def pooled(reference, tmp_path_factory):
    """A short recording of a pool of two, which saturates at 20 a second."""
    web = service("web", [Host("web", 8)], [0.001, 0.001], [[1]], peers={"db": Peer(connections=2)})
    application = Application(0, "", 8.0, [web, dependency("db", 0.1, sigma=0.8)])
    files = reference.record(application, 125, tmp_path_factory.mktemp("pool") / "f.json")
    return cr.fit(cr.read_traces(files), cores={"web": 8}, back_test=False).replace(
        connections={"web:db": 2}
    )


def test_the_draws_have_the_standard_error_of_the_delay_that_a_pool_is_held_over(pooled):
    predictor = pooled.predictor("auto")
    rates = [other.rate for other in predictor.redrawn(predictor.fluid.own)]
    lognormal = math.sqrt(math.expm1(0.8**2) / 1000)
    assert np.std(np.log(rates)) == pytest.approx(lognormal, rel=0.35)


def test_the_cautious_failed_share_is_that_of_a_somewhat_higher_load(pooled):
    predictor = pooled.replace(timeout={"web": 0.8}).predictor("auto")

    def failed(rate):
        setting = replace(predictor.fluid.own, rate=rate)
        answers = predictor.answer(setting, standard_questions(1))
        return [
            f(setting, answers)[0] for f in (predictor.failed_shares, predictor.most_failed_shares)
        ]

    central, cautious = failed(14)
    assert 0 < 1.2 * central < cautious < failed(17)[0]


def test_slow_spells_keep_their_cores_and_pass_through_every_stage(reference, tmp_path):
    hosts = [Host("a", 2), Host("b", 2)]
    services = [
        service("s", hosts, [0.02, 0.02, 0.02], [[1], [1]], sigma=1.0, memory=0.97),
        dependency("db", 0.001),
    ]
    file = reference.record(Application(0, "", 30.0, services), 600, tmp_path / "f.json")
    model = cr.fit(cr.read_traces(file), back_test=False)
    assert list(model.predict(method="fluid").to_frame().cores) == pytest.approx([2, 2], rel=0.08)
    recording = model.recording
    assert recording.fitted_latency.p95 == pytest.approx(recording.latency.p95, rel=0.15)


@pytest.fixture(scope="module")
def media(real_traces):
    return {n: cr.read_traces(real_traces / f"jaeger/media_load{n}.json.gz") for n in MEDIA}


@pytest.mark.parametrize("loads", [*combinations(MEDIA, 1), *combinations(MEDIA, 2)], ids=str)
def test_any_one_or_two_loads_of_the_media_service_cover_the_others(media, loads):
    model = cr.fit([media[load] for load in loads])
    others = [truth for load, truth in MEDIA.items() if load not in loads]
    assert [rate for rate, p95 in others if not covers(model.predict(rate), p95)] == []


@pytest.fixture(scope="module")
def boutique(real_traces):
    def read(*loads):
        files = [real_traces / f"boutique/load{load}.csv.gz" for load in loads]
        return cr.read_traces(files, entry="sslateingress", sample_rate=0.083)

    return read


def test_boutiques_lower_loads_outlast_the_warm_up_of_its_last_recording(boutique):
    model = cr.fit([boutique(load) for load in (100, 300, 500)])
    assert list(model.sweep([100, 300]).p95) == pytest.approx([0.0337, 0.0418], rel=0.2)


def test_boutiques_capacity_is_not_past_its_knee_and_its_interval_holds_it(boutique):
    found = cr.capacity(cr.fit(boutique(100, 300, 500)), "p95=300ms")
    low, high = found.max_rate_interval
    assert 500 < low <= found.max_rate <= 950
    assert low < 900 < high < 2500


def test_no_middle_window_of_the_thesis_is_far_off_at_the_extreme_shares(real_traces):
    with (real_traces / "facedetect/truth.csv").open() as file:
        windows = {row["sample"]: row for row in csv.DictReader(file)}
    errors = []
    for sample in (7, 9, 11, 13, 15):
        folder = real_traces / f"facedetect/sample{sample:02}"
        spans = cr.read_traces(folder, field=FACEDETECT_FIELDS, group=FACEDETECT_GROUP)
        model = cr.fit(spans, back_test=False)
        for row in (windows["3"], windows["19"], windows["21"]):
            table = model.sweep(float(row["rate_per_s"]), {"backend-v1": float(row["p_observed"])})
            errors.append(abs(table.p95[0] / float(row["p95_s"]) - 1))
    assert np.mean(errors) < 0.06
    assert max(errors) < 0.15
