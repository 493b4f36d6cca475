"""`collect` and its folder, with a real Prometheus and a stand-in for Jaeger."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder import remote
from cloudrudder.documents import exclusive_folder
from cloudrudder.runtime import progress
from tests.loopback import Reply, answering, forwarded, refusing
from tests.metrics.conftest import prometheus_with  # noqa: F401
from tests.metrics.exporters import END, cpu, istio
from tests.traces.stores.collected import assert_holds
from tests.traces.stores.stand_ins import SECOND, NewJaeger, random_traces

STORED = Path(__file__).parent / "metrics/collected_1"
TRACES = random_traces(1200, 600)
OPTIONS = {"since": str(END - 600), "until": str(END), "history": "3d", "service": "web"}
FLAGS = [text for name, value in OPTIONS.items() for text in (f"--{name}", value)]
DOWN = Reply(b"down", 500)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(remote, "_BACKOFF", 0)


@pytest.fixture(scope="module")
def prometheus(prometheus_with):  # noqa: F811
    times = np.arange(END - 4 * 86_400, END + 600, 60.0) + 3
    rising = cpu("shop", "web-0", 1, times=times)._replace(values=(times - times[0]) ** 2 / 1e6)
    return prometheus_with([rising, *istio("shop", "web", 10, times=times)])


@pytest.fixture
def servers(prometheus):
    """By their keyword of `collect`."""
    with (
        answering(NewJaeger(TRACES)) as jaeger,
        answering(lambda request: forwarded(request, prometheus)) as proxy,
    ):
        yield {"jaeger": jaeger, "prometheus": proxy}


@pytest.fixture
def collect(servers, tmp_path):
    def run(name="out", **options):
        urls = {product: server.url for product, server in servers.items()}
        return cr.collect(tmp_path / name, **(urls | OPTIONS | options))

    return run


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copytree(STORED, tmp_path / "out"))


def contents(folder):
    files = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_unreadable(folder, message):
    for read in (cr.read_traces, cr.read_metrics):
        with pytest.raises(cr.InputError, match=message):
            read(folder)


def interrupt(server, after, run):
    healthy, server.requests = server.answer, []
    server.answer = lambda request: DOWN if len(server.requests) > after else healthy(request)
    with pytest.raises(cr.InputError, match="HTTP 500"):
        run()
    server.answer, server.requests = healthy, []


def test_the_command_saves_both_and_lists_what_it_saved(cli, servers, tmp_path):
    urls = [text for name, one in servers.items() for text in (f"--{name}", one.url)]
    result = cli("collect", "-o", "out", *urls, *FLAGS, "--json")
    assert (result.code, result.err) == (0, "")
    assert (result.json["traces"], result.json["series"]) == (1200, 7)
    assert sorted(result.json["files"]) == [f"out/{name}" for name in sorted(contents("out"))]
    frame = cr.read_metrics(tmp_path / "out").to_frame()
    assert frame["seconds"].sum() == pytest.approx(3 * 86_400, abs=300)
    assert frame["rate"].to_numpy() == pytest.approx(10)
    assert cli("collect", "-o", "other", *urls, *FLAGS).out == (
        "Saved 1,200 traces and 7 series of metrics in other, from 2026-01-01T11:50:00Z to "
        "2026-01-01T12:00:00Z.\n"
    )


def test_long_work_shows_its_progress(collect, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    collect()
    shown = capsys.readouterr().err
    assert "Collecting traces: 100%, 1,200 so far" in shown
    assert "Reading metrics: 20%, at 2025-12-30T" in shown


@pytest.mark.parametrize(("product", "part"), [("jaeger", 0.8), ("prometheus", 0.7)])
def test_a_run_goes_on_where_it_stopped(collect, servers, tmp_path, product, part):
    whole, server = collect("whole"), servers[product]
    asked = {one.target for one in server.requests}
    interrupt(server, int(part * len(server.requests)), collect)
    assert_unreadable(tmp_path / "out", "has not finished this folder")
    before = contents(tmp_path / "out")
    del before["collection.json"]
    servers["jaeger"].requests.clear()

    found, after = collect(), contents(tmp_path / "out")
    assert_holds(found, TRACES)
    assert (found.series, found.since) == (whole.series, whole.since)
    assert before
    assert before.items() < after.items()
    metrics = {name: own for name, own in contents(whole.folder).items() if "metrics" in name}
    assert metrics.items() < after.items()
    if product == "prometheus":
        assert not servers["jaeger"].requests
        assert sum("max+by" in one.target for one in server.requests) <= 0.5 * sum(
            "max+by" in target for target in asked
        )
    else:
        latest = max(one.fields.get("query.startTimeMax", "") for one in server.requests)
        assert latest < "2026-01-01T11:58"


def test_a_run_that_goes_on_keeps_the_period_of_the_first(collect, servers, monkeypatch):
    def run_at(now):
        monkeypatch.setattr(time, "time_ns", lambda: now * SECOND)
        return collect(since="11min", until=None)

    interrupt(servers["jaeger"], 4, lambda: run_at(END + 60))
    found = run_at(END + 9000)
    assert (found.traces, found.until) == (1200, "2026-01-01T12:00:00Z")


def test_a_run_with_other_options_does_not_go_on(collect, servers):
    interrupt(servers["jaeger"], 4, collect)
    with pytest.raises(cr.InputError, match="a part of a collection with other options"):
        collect(service="api")


def test_max_traces_keeps_whole_seconds_at_the_end(collect):
    found = collect(max_traces=100)
    second = sorted(one.start for one in TRACES)[-100] // SECOND
    assert_holds(found, [one for one in TRACES if one.start >= second * SECOND])
    assert found.since == time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))
    assert f"100 traces was reached, so only those from {found.since} on" in found.warnings[0]


def test_a_collection_is_replaced_only_by_force_and_a_users_file_in_it_never(collect, copy):
    (copy / "metrics/notes.txt").write_text("mine")
    before = contents(copy)
    with pytest.raises(cr.InputError, match="holds a collection, up to 2026.*force=True"):
        collect()
    assert contents(copy) == before
    found = collect(force=True, prometheus=None)
    assert_holds(found, TRACES)
    listed = {str(Path(name).relative_to(copy)) for name in found.files}
    assert contents(copy).keys() == listed | {"metrics/notes.txt"}


def test_force_costs_nothing_where_there_is_nothing_new(collect, copy):
    before = contents(copy)
    with refusing() as url, pytest.raises(cr.InputError, match="cannot be reached"):
        collect(force=True, jaeger=url)
    with pytest.raises(cr.InputError, match="neither processor use"):
        collect(force=True, jaeger=None, namespace="nowhere")
    assert contents(copy) == before


@pytest.mark.parametrize("name", ["notes.txt", "collection.json"])
def test_a_users_folder_is_left_alone(collect, tmp_path, name):
    (folder := tmp_path / "out").mkdir()
    (folder / name).write_text("{}")
    with pytest.raises(cr.InputError, match="files that `collect` did not write"):
        collect(force=True)
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [(name, "{}")]


def test_a_file_is_no_folder(collect, tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(cr.InputError, match="cannot write there"):
        collect(force=True)


def test_two_runs_do_not_share_a_folder(collect, tmp_path):
    with exclusive_folder(tmp_path / "out"), pytest.raises(cr.InputError, match="another run"):
        collect()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jaeger": None, "prometheus": None}, "nothing to collect from"),
        ({"tempo": "http://tempo.invalid"}, "would count twice"),
        ({"max_traces": 0}, "max_traces"),
    ],
)
def test_bad_options_make_no_folder(collect, tmp_path, options, message):
    with pytest.raises(cr.InputError, match=message):
        collect(**options)
    assert not (tmp_path / "out").exists()


def test_a_folder_says_which_half_it_lacks(collect):
    with pytest.raises(cr.InputError, match="metrics and no traces"):
        cr.read_traces(collect("metrics", jaeger=None).folder)
    with pytest.raises(cr.InputError, match="no metrics"):
        cr.read_metrics(collect("traces", prometheus=None).folder)


def test_a_folder_of_format_1_still_opens():
    assert len(cr.read_traces(STORED)) == 40
    row = cr.read_metrics(STORED).to_frame().iloc[-1]
    assert row[["cpu", "cpu_limit", "rate", "latency"]].tolist() == pytest.approx(
        [0.5, 2, 10, 0.02]
    )


@pytest.mark.parametrize("kind", ["traces", "metrics"])
def test_a_folder_with_a_damaged_or_missing_file_is_refused(copy, kind):
    file = next((copy / kind).iterdir())
    file.write_bytes(file.read_bytes()[:-9])
    assert_unreadable(copy, f"{file.name} is cut off or damaged")
    file.unlink()
    assert_unreadable(copy, f"{file.name} is missing")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2, "until": "other"}, "format version 2.*Upgrade"),
        ({"until": "other"}, "damaged"),
        ({"checksums": {"traces/../../mine": 0}}, "damaged"),
        (100, "damaged"),
        (0, "damaged"),
    ],
)
def test_a_newer_or_damaged_manifest_is_neither_read_nor_replaced(collect, copy, change, message):
    text = (manifest := copy / "collection.json").read_text()
    is_cut = isinstance(change, int)
    manifest.write_text(text[:change] if is_cut else json.dumps(json.loads(text) | change))
    assert_unreadable(copy, message)
    with pytest.raises(cr.InputError, match=message):
        collect(force=True)
