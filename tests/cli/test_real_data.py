"""Other people's recordings, against the values that were measured from them separately."""

import csv
import shlex

import numpy as np
import pytest

import cloudrudder as cr

FIELDS = (
    "--field start_time=timestamp --field request_id=req_id --field "
    "upstream_host=upstream_pod_ip --field path=method_call"
)
GROUP = "--group backend=backend-v1,backend-v2"
GOAL = "--slo p95=550ms --cost backend-v1=3 --cost backend-v2=1"


@pytest.fixture(scope="module")
def windows(real_traces):
    with (real_traces / "facedetect/truth.csv").open() as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def test_the_main_job_finds_the_boundary_that_the_thesis_misses(cli, real_traces):
    command = [
        "optimize",
        real_traces / "facedetect/sample13",
        *shlex.split(f"{FIELDS} {GROUP} {GOAL} --json"),
    ]
    ours, thesis = cli(*command).json, cli(*command, "--method", "thesis", "--min-share", "0").json
    assert 0.15 < ours["weights"]["backend"]["backend-v1"] < 0.30
    assert (ours["feasible"], ours["changed"]) == (True, True)
    assert thesis["weights"]["backend"]["backend-v1"] < 1e-6


def test_any_middle_window_predicts_the_p95_of_all(cli, real_traces, windows):
    def errors(model, method):
        predictions = [
            model.predict(w["rate_per_s"], {"backend-v1": w["p_observed"]}, method=method)
            for w in windows
        ]
        return [
            (
                abs(p.latency.p95 / w["p95_s"] - 1),
                p.latency_interval.p95[0] <= w["p95_s"] <= p.latency_interval.p95[1],
            )
            for p, w in zip(predictions, windows, strict=True)
        ]

    ours, thesis = [], []
    for sample in (7, 9, 11, 13, 15):
        files = real_traces / f"facedetect/sample{sample:02}"
        cli("fit", files, *shlex.split(f"{FIELDS} {GROUP}"), "-o", "m")
        model = cr.load("m")
        ours, thesis = ours + errors(model, "auto"), thesis + errors(model, "thesis")
    error, covered = np.mean(ours, axis=0)
    assert error < 0.06
    assert covered > 0.8
    assert 0.13 < np.mean(thesis, axis=0)[0] < 0.18


def test_the_errors_print_the_flags_that_the_logs_need(cli, real_traces):
    command = ["optimize", real_traces / "facedetect/sample13", *GOAL.split()]
    assert cli(*command).err.splitlines()[-1].strip() == FIELDS
    assert cli(*command, *FIELDS.split()).err.splitlines()[-1].strip() == GROUP


def test_stale_lines_do_not_stretch_any_window(cli, real_traces, windows):
    for window in windows:
        summary = cli(
            "inspect",
            real_traces / f"facedetect/sample{window['sample']:02.0f}",
            *FIELDS.split(),
            "--json",
        ).json
        assert summary["seconds"] == pytest.approx(window["window_s"], abs=1e-3)
        # The reference counts complete requests only. Incomplete ones arrived too.
        assert window["rate_per_s"] - 1e-4 <= summary["rate"] < 1.02 * window["rate_per_s"]


@pytest.mark.parametrize(
    ("file", "spans", "traces", "services", "p50", "p95", "sample_rate"),
    [
        ("jaeger/hotel_load25.json.gz", 11000, 1000, 6, 20.883, 54.757, 0.3),
        ("jaeger/hotel_load100.json.gz", 11000, 1000, 6, 31.256, 91.269, 0.3),
        ("jaeger/hotel_single_trace.json", 11, 1, 6, 18.871, 18.871, 0.3),
        ("jaeger/media_load100.json.gz", 27000, 1000, 10, 11.622, 24.375, 1),
        ("otlp/tempo-bookinfo.json", 8, 1, 5, 11.932, 11.932, 1),
        ("otlp/hipstershop-oteltraces.zst", 86583, 9047, 10, 0.845, 694.799, 1),
        ("csv/nezha-boutique.csv.gz", 22969, 502, 10, 123.017, 745.706, 1),
        ("zipkin/yelp.json", 16, 1, 6, 131.848, 131.848, 1),
        ("zipkin/smartthings-oauth-authorization.json", 175, 1, 8, 1.429, 1.429, 1),
        ("proxy/haproxy-nagiosplugin.log.gz", 1956, 1956, 2, 313, 1477, 1),
        ("proxy/nginx-ingress.log", 20, 20, 2, 1, 2, 1),
    ],
)
def test_real_traces_have_their_known_counts(
    real_traces, file, spans, traces, services, p50, p95, sample_rate
):
    summary = cr.inspect(cr.read_traces(real_traces / file))
    assert (summary.spans, summary.traces, len(summary.services)) == (spans, traces, services)
    assert (summary.latency.p50, summary.latency.p95) == pytest.approx(
        (p50 / 1e3, p95 / 1e3), abs=5e-7
    )
    assert summary.sample_rate == sample_rate


def test_a_waypoints_log_has_its_known_upstreams(real_traces):
    spans = cr.read_traces(real_traces / "proxy/istio-waypoint.log")
    summary, durations = cr.inspect(spans), spans.to_frame().duration
    assert (summary.spans, summary.traces, len(summary.services)) == (16, 5, 4)
    assert [len(summary.services[name].replicas) for name in ("reviews", "ratings")] == [3, 3]
    assert np.quantile(durations, [0.5, 0.95], method="inverted_cdf").tolist() == [0.002, 0.021]


def test_servers_that_differ_by_noise_get_no_change(cli, real_traces):
    log = real_traces / "proxy/haproxy-nagiosplugin.log.gz"
    found = cli("inspect", log, "--json").json
    assert set(found["services"]["deliverance"]["requests"].values()) <= {241, 242, 243}
    assert len(found["services"]["deliverance"]["replicas"]) == 7
    assert found["checks"]["errors"]["count"] == 44
    plan = cli("optimize", log, "--slo", "p95=3s", "--json").json
    assert (plan["feasible"], plan["changed"]) == (True, False)


def test_the_limit_on_hipstershop_covers_its_users_alone(cli, real_traces):
    file = real_traces / "otlp/hipstershop-oteltraces.zst"
    found = cli("inspect", file, "--json").json
    assert found["orphans"] == 141
    assert {name.split(":")[0] for name in found["entries"]} == {"frontend"}
    assert not [name for name in found["entries"] if "health" in name.lower()]
    assert found["rate"] == pytest.approx(10.6, rel=0.03)
    plan = cli("optimize", file, "--slo", "p95=2s", "--json").json
    assert plan["latency"]["p50"] == pytest.approx(0.238, rel=0.1)
    assert plan["latency"]["p95"] == pytest.approx(0.826, rel=0.1)


def test_the_known_flaws_of_the_thesiss_recording_are_found(cli, real_traces):
    found = cli("inspect", real_traces / "facedetect/sample13", *FIELDS.split(), "--json").json
    flaws = {name for name, check in found["checks"].items() if check["count"]}
    # Most calls to backend-v2 take 45 ms longer there than back, but the quickest take 27 ms each
    # way. So its clock is right.
    assert flaws == {"orphans", "errors", "stale_lines"}


def test_sampled_hotel_traces_predict_and_say_what_is_hidden(cli, real_traces):
    result = cli("predict", real_traces / "jaeger/hotel_load25.json.gz", "--json")
    assert result.json["rate"] == pytest.approx(24, rel=0.02)
    assert result.json["latency"]["p95"] == pytest.approx(0.054757, rel=0.15)
    assert "Sampling hides the core counts" in result.err


@pytest.mark.parametrize(
    ("file", "p50", "p95"),
    [
        ("hotel_load25", 20.883, 54.757),
        ("hotel_load100", 31.256, 91.269),
        ("media_load100", 11.622, 24.375),
    ],
)
def test_real_call_graphs_reproduce_their_latency_before_any_scaling(
    cli, real_traces, file, p50, p95
):
    latency = cli("simulate", real_traces / f"jaeger/{file}.json.gz", "--json").json["latency"]
    assert (latency["p50"], latency["p95"]) == pytest.approx((p50 / 1e3, p95 / 1e3), rel=0.15)


def test_four_times_the_hotels_load_is_a_range_that_covers_the_truth(cli, real_traces):
    result = cli("predict", real_traces / "jaeger/hotel_load25.json.gz", "--rate", "100", "--json")
    low, high = result.json["latency_interval"]["p95"]
    # Nothing in a sample at a quarter of the load proves the workers that this one needs.
    assert (low < 0.091269, high) == (True, None)
    assert "--workers" in result.err
    assert "Narrow it by fitting with --cores reservation=N" in result.err
