import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cloudrudder as cr
from cloudrudder.agents.policy import from_bytes

STORED = Path(__file__).with_name("format1.policy")
EXPECTED = [-0.545683, 0.266145]
"""What it gave when it was written."""


def test_a_policy_of_format_1_opens_with_its_model_and_acts_as_it_did():
    policy = cr.load_policy(STORED)
    env = gymnasium.make(policy.env_id, **policy.settings)
    assert env.unwrapped.settings["model"].to_dict() == cr.examples.two_backends().to_dict()
    assert policy(np.linspace(0, 1, 8)).tolist() == pytest.approx(EXPECTED, abs=1e-5)


def test_a_policy_of_format_2_opens_with_its_range_and_its_shared_network():
    policy = cr.load_policy(STORED.with_name("format2.policy"))
    assert policy.settings["rate_scale"] == {"between": [0.5, 1.5]}
    written = [-0.031797, -0.028650, -0.027403, -0.067533]
    assert policy(np.linspace(-1, 1, 16)).tolist() == pytest.approx(written, abs=1e-5)
    smaller = gymnasium.make(policy.env_id, scenario="single")
    assert policy.adapted_to(smaller)(smaller.reset(seed=0)[0]).shape == (3,)


def test_it_holds_only_json_and_plain_arrays_and_runs_without_torch_or_julia():
    with zipfile.ZipFile(STORED) as archive:
        names = archive.namelist()
        assert json.loads(archive.read(names[0]))["format_version"] == 1
        assert all(
            np.load(archive.open(name), allow_pickle=False).dtype.kind in "fu" for name in names[1:]
        )
    code = f"""if True:
        import sys, cloudrudder
        from cloudrudder.runtime import calls
        cloudrudder.load_policy({str(STORED)!r})([0.0] * 8)
        sys.exit("torch" in sys.modules or bool(calls._runtime.bridge))"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_it_keeps_a_rate_file_that_is_gone(tmp_path, require_learning):
    (rates := tmp_path / "rates").write_text("1\n2\n0\n")
    param = {"hidden": [4], "rollout": 2, "copies": 2}
    trained = cr.train(
        "Autoscaling", "mixed-ppo", steps=4, set={"rates": rates, "horizon": 30}, param=param
    ).policy
    trained.save(tmp_path / "p")
    expected = cr.evaluate("Autoscaling", trained, set={"rates": rates}).returns
    rates.unlink()
    assert cr.evaluate("Autoscaling", tmp_path / "p").returns == expected


def rewritten(path, change):
    with zipfile.ZipFile(STORED) as old, zipfile.ZipFile(path, "w") as new:
        manifest = json.loads(old.read("manifest.json"))
        change(manifest)
        for name in old.namelist():
            new.writestr(name, json.dumps(manifest) if name == "manifest.json" else old.read(name))
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(format_version=3), "format version 3.*Upgrade"),
        (lambda m: m.update(kind="cloudrudder model"), "not a policy"),
        (lambda m: m.pop("agent"), "damaged"),
        (lambda m: m["network"]["weights"].reverse(), "layers do not fit"),
        (lambda m: m["network"].update(activation="exec"), "damaged"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, change, message):
    with pytest.raises(cr.InputError, match=f"wrong: .*{message}"):
        cr.load_policy(rewritten(tmp_path / "wrong", change))


@given(st.data())
def test_a_damaged_file_is_refused_or_acts_the_same(data):
    content = bytearray(STORED.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    content[place] ^= data.draw(st.integers(1, 255))
    try:
        policy = from_bytes(bytes(content[: data.draw(st.sampled_from([place, None]))]), "file")
    except cr.InputError:
        return
    assert policy(np.linspace(0, 1, 8)).tolist() == pytest.approx(EXPECTED, abs=1e-5)


def test_a_policy_is_refused_where_it_does_not_fit(tmp_path):
    file = shutil.copy(STORED, tmp_path / "p")
    with pytest.raises(cr.InputError, match="is for LoadBalancing, not Autoscaling"):
        cr.evaluate("Autoscaling", file)
    with pytest.raises(cr.InputError, match="observes 8 numbers.*has 11 numbers"):
        cr.evaluate("LoadBalancing", file, set={"model": "example:three_backends"})
    with pytest.raises(cr.InputError, match="observes 8 numbers"):
        cr.load_policy(file)([1, 2])
