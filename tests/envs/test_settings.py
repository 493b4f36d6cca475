from contextlib import chdir

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cloudrudder as cr
from cloudrudder.envs.registry import find_system
from cloudrudder.envs.settings import values_of
from cloudrudder.envs.table import BUILT_IN
from cloudrudder.envs.task import Task


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("horizon", "1e4", 10_000),
        ("horizon", np.int32(5), 5),
        ("horizon", "none", None),
        ("max-replicas", "20", 20),
        ("cost", ".5", 0.5),
        ("cost", "1,2,3,4", (1, 2, 3, 4)),
        ("cost", np.arange(4), (0, 1, 2, 3)),
        ("workloads", "{path = [2, 1], rate = [0, 3]}", ({"path": (2, 1), "rate": (0, 3)},)),
    ],
)
def test_a_setting_is_read_as_its_type(key, given, expected):
    assert (
        values_of(Task.named("Autoscaling", {key: given}).settings)[key.replace("-", "_")]
        == expected
    )


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        (
            "Autoscaling",
            {"scenaro": "single"},
            "Did you mean 'scenario'.*waiting_places, observe, horizon",
        ),
        ("Autoscaling", {"scenario": "triple"}, "single, double, changing"),
        ("Autoscaling", {"boot": 0}, "boot: 0 will not do. Expected `int` >= 1"),
        ("Autoscaling", {"boot": "1.5"}, "boot: '1.5' will not do"),
        ("Autoscaling", {"boot": True}, "boot: True will not do"),
        ("Autoscaling", {"value": float("nan")}, "value: nan will not do"),
        ("Autoscaling", {"cost": [1, 2]}, "each of 4 services"),
        ("Autoscaling", {"min_replicas": 10}, "greater than min_replicas"),
        (
            "Autoscaling",
            {"workloads": [{"path": [0], "rate": [0, 1]}]},
            r"workloads\[0\].path\[0\]",
        ),
        ("Autoscaling", {"workloads": [{"path": [1], "rate": [2, 1]}]}, "low and then its high"),
        ("Autoscaling", {"rates": "absent.csv"}, "absent.csv"),
        ("Autoscaling", {"rates": [0, 0]}, "not all 0"),
        ("LoadBalancing", {"cost": {"b9": 1}}, "b9"),
        ("LoadBalancing", {"service": "frontend"}, "Choose from: backend"),
        ("LoadBalancing", {"slo": "600"}, "write a limit as"),
        ("LoadBalancing", {"window": "0s"}, "above zero"),
        ("LoadBalancing", {"model": "example:none"}, "two_backends"),
        ("LoadBalancing", {"rate": 1e9}, "Change the rate, window or spell"),
        ("Mdp", {"transitions": [[[0.5]]], "rewards": [[[0]]]}, "add up to 1"),
        ("Mdp", {"transitions": [[[1]]]}, "the shape"),
    ],
)
def test_a_wrong_setting_is_named(name, settings, message):
    with pytest.raises(cr.InputError, match=message):
        gymnasium.make(f"cloudrudder/{name}-v0", **settings)


ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 12)
    | st.floats(-2, 12)
    | st.text("a1.,=[]{} ", max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["b1", "path", "rate"]), inner)
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def empty_folder(tmp_path_factory):
    """`.` and `..` are among the values, and a setting for files reads all that is below them."""
    (folder := tmp_path_factory.mktemp("outer") / "inner").mkdir()
    return folder


@pytest.mark.parametrize("system", list(map(find_system, BUILT_IN)), ids=lambda system: system.name)
@given(data=st.data())
def test_any_value_of_any_setting_works_or_is_refused(system, empty_folder, data):
    for key in values_of(system.defaults):
        try:
            with chdir(empty_folder):
                env = gymnasium.make(f"cloudrudder/{system.name}-v0", **{key: data.draw(ANYTHING)})
        except cr.InputError:
            continue
        env.reset(seed=0)
        assert env.step(env.unwrapped.baseline("random")())[0] in env.observation_space


def test_a_state_fits_only_its_own_settings():
    env, other = (gymnasium.make("cloudrudder/Autoscaling-v0", boot=n).unwrapped for n in (1, 2))
    env.reset(seed=0)
    with pytest.raises(cr.InputError, match="same settings"):
        other.set_state(env.get_state())
