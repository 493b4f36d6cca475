"""Hand-written and saved models."""

import json
import os
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cloudrudder as cr
from tests.recording import two_tier, write_otlp

TOML = (Path(__file__).parents[2] / "examples/two_backends.toml").read_text()


def test_a_saved_model_answers_exactly_as_before(fitted, tmp_path):
    fitted.save(tmp_path / "m")
    loaded = cr.load(tmp_path / "m")
    for method in ("auto", "fluid", "thesis"):
        assert loaded.predict(17, method=method) == fitted.predict(17, method=method)
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "m").read_bytes()


def test_a_saved_model_is_one_versioned_manifest_and_plain_arrays(fitted, tmp_path):
    fitted.save(tmp_path / "m")
    with zipfile.ZipFile(tmp_path / "m") as archive:
        manifest, *arrays = archive.namelist()
        assert json.loads(archive.read(manifest))["format_version"] == 2
        assert {np.load(archive.open(name), allow_pickle=False).dtype for name in arrays} == {
            np.dtype(float),
            np.dtype(np.int64),
        }


def test_a_file_of_format_1_still_opens():
    prediction = cr.load(Path(__file__).with_name("format1.model")).predict(method="fluid")
    assert prediction.latency.mean == pytest.approx(
        cr.load(Path(__file__).with_name("format1.model")).recording.latency.mean, rel=0.01
    )
    assert list(prediction.replicas) == ["10.0.0.2", "10.0.0.3", "10.0.0.1"]


def test_it_simulates_as_it_did_before_there_were_slots():
    latency = cr.load(Path(__file__).with_name("format1.model")).predict().latency
    assert (latency.mean, latency.p95) == pytest.approx((0.295265, 0.653699), rel=1e-5)


def test_a_file_of_format_2_opens_with_its_slots_timeouts_and_hosts():
    prediction = cr.load(Path(__file__).with_name("format2.model")).predict()
    assert {one.name: one.size for one in prediction.slots} == {"a:db": 1, "b:db": 1, "web": 6}
    assert (prediction.replicas["web"].cpu_limit, prediction.replicas["a"].node) == (1, "n")
    assert (prediction.latency.p95, prediction.failed) == pytest.approx((0.4512, 0.0209), rel=0.01)


def test_so_does_one_with_a_law_and_a_correction_and_it_answers_as_it_did():
    here = Path(__file__).parent
    model = cr.load(here / "format1-corrected.model", extend=here / "../../examples/slowdown.jl")
    found = model.predict(14, {"b1": 0.3})
    assert [found.latency.mean, found.latency.p95, found.replicas["b1"].in_flight] == pytest.approx(
        [0.286967, 0.474796, 0.688894], rel=1e-5
    )


@pytest.mark.parametrize("file", ["m.model", "m.toml"])
def test_awkward_names_survive_saving(tmp_path, file):
    names = {
        "frontend": 'a/b:"c"\n[red]',
        "backend": "$array",
        "10.0.0.2": "$array",
        "10.0.0.3": "é\0'\ud800",
    }
    spans = [
        replace(s, service=names[s.service], host=names.get(s.host, s.host)) for s in two_tier(100)
    ]
    model = cr.fit(cr.read_traces(write_otlp(tmp_path / "f", spans)))
    model.save(tmp_path / file)
    assert (
        cr.load(tmp_path / file).predict(method="fluid").replicas
        == model.predict(method="fluid").replicas
    )


def test_a_model_from_a_newer_version_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.model", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format_version": 3, "unheard of": 1}))
    (tmp_path / "m.toml").write_text(
        TOML.replace("format_version = 1", "format_version = 3\nnew = 1")
    )
    for file in ("m.model", "m.toml"):
        with pytest.raises(cr.InputError, match=f"{file}: .*version 3.*Upgrade"):
            cr.load(tmp_path / file)


@given(st.integers(0, 10**6), st.booleans())
def test_a_cut_or_changed_model_is_refused_or_unharmed(tmp_path_factory, position, cut):
    original, file = (
        Path(__file__).with_name("format1.model"),
        tmp_path_factory.mktemp("damaged") / "m.model",
    )
    data = bytearray(original.read_bytes())
    data[position % len(data)] ^= 0x55
    file.write_bytes(data[: position % len(data)] if cut else data)
    try:
        outcome = cr.load(file).to_dict() == cr.load(original).to_dict()
    except cr.InputError as error:
        outcome = "m.model" in str(error)
    assert outcome


def test_a_failed_save_leaves_the_old_file_and_no_other(fitted, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "m").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(cr.InputError, match="No space left"):
        fitted.save(tmp_path / "m", force=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"m": "old"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rate = 14", "rate = ", r"valid TOML.*line \d+"),
        ("rate = 14", "", "no requests arrive"),
        ("cores = 4\n", "coers = 4\n", "services.frontend: .*Did you mean 'cores'"),
        ('"25ms"', '"25"', r"services.frontend.steps\[0\]: '25' has no unit"),
        ('"25ms"', '"25 parsecs"', "is not a time"),
        ('"25ms"', '{ maen = "25ms" }', "Did you mean 'mean'"),
        ('call = "backend"', 'call = "backnd"', "Did you mean 'backend'"),
        ('call = "backend"', 'call = "frontend"', "circle: frontend -> frontend"),
        ('call = "backend"', 'call = "backend", count = [0.5, 0.4]', "add up to 0.9"),
        ("weight = 0.4", "weight = -0.4", "replicas.b2.weight: -0.4 is negative"),
        (", weight = 0.4", "", "only some replicas have a weight"),
        (', b2 = "144ms"', "", "b2 has no work"),
        ('to = "b2"', 'to = "b22"', r"links\[1\].to: .*Did you mean 'b2'"),
        ('["25ms", { call = "backend" }, "13ms"]', '[{ call = "backend" }]', "needs some work"),
    ],
)
def test_a_mistake_in_a_written_model_is_named_with_its_place(tmp_path, old, new, message):
    assert old in TOML
    (tmp_path / "app.toml").write_text(TOML.replace(old, new))
    with pytest.raises(cr.InputError, match=f"app.toml.*{message}"):
        cr.load(tmp_path / "app.toml")
