"""What holds for every registered id, and for a user's environments of each kind of space."""

import copy
import pickle
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

import cloudrudder as cr
from cloudrudder.agents.seeds import EVALUATION, first_seed
from cloudrudder.envs.registry import find_system
from cloudrudder.envs.table import BUILT_IN
from cloudrudder.envs.task import Task

VARIANTS = {
    "Autoscaling": [
        {"scenario": "changing", "day": 1, "arrivals": "poisson", "boot": 3},
        {"boot": {"between": [1, 3]}, "max_replicas": {"one_of": [4, 9]}},
    ],
    "LoadBalancing": [{"decide": "request", "slo": "p95=1s", "rate": 3}],
    "DataCenter": [{"job_chance": 0.5, "servers": 3, "compressor": "intake"}],
    "DataCenterCFD": [
        {"observe": "racks", "start": "idle", "fault_at": 2},
        {"air": "solver", "room": Path(__file__).parents[1] / "airflow/small.toml"},
    ],
    "ResourcePacking": [{"observe": "image", "arrival_steps": 2, "slots": 2}],
    "DagPacking": [{"tasks": 2}],
    "SparkScheduling": [{"batch": 1, "streamed": 2, "memory_classes": [1, 2], "queries": 1}],
    "PacketRouting": [{"load": 9, "failures": [{"link": [0, 1], "start": 0.1}]}],
    "DevicePower": [{"decide": "events", "arrivals": "poisson"}],
    "ClusterPower": [
        {"local": "learned", "local_training": 9, "servers": 2, "jobs": 5, "utilization": 0.01},
        {"local": "chosen", "servers": 2, "utilization": 0.01},
    ],
    "VideoStreaming": [{"chunks": 4, "missing_chance": 0.3, "bitrates": [200, 900, 2000]}],
    "FlowScheduling": [{"control": "thresholds", "observe": "flows", "objective": "throughput"}],
}
FEATURES = {
    name: [{"observe": "features"}] for name in BUILT_IN if name not in {"VideoStreaming", "Mdp"}
}
FEATURES["LoadBalancing"][0] |= VARIANTS["LoadBalancing"][0]
FEATURES["DevicePower"][0]["decide"] = "events"
SMALLER = {
    "VmTuning": {"cores": 2, "memory": 4096},
    "DevicePower": {"slot": 5},
    "FlowScheduling": {"hosts": 4, "period": 0.02},
}
CASES = [
    (system.name, SMALLER.get(system.name, {}) | settings | {"horizon": 6})
    for system in map(find_system, BUILT_IN)
    for settings in [{}, *VARIANTS.get(system.name, []), *FEATURES.get(system.name, [])]
] + [("Admission", {"horizon": 6}), ("SayBoth", {}), ("SayTwice", {}), ("Corridor", {})]


class Case:
    def __init__(self, name, settings):
        self.name, self.settings, self.id = name, settings, f"cloudrudder/{name}-v0"

    def single(self, **more):
        return gymnasium.make(self.id, **self.settings | more)

    def vector(self, copies=5, **more):
        return gymnasium.make_vec(self.id, copies, **self.settings | more)


@pytest.fixture(params=CASES, ids=lambda case: "-".join([case[0], *case[1]]))
def case(request, small_tasks):
    return Case(*request.param)


def trajectory(env, steps=25, seed=3):
    """`seed=None` goes on from where it is."""
    env.action_space.seed(0)
    found = [] if seed is None else [env.reset(seed=seed)]
    for _ in range(steps):
        found.append(env.step(env.action_space.sample()))
        over = found[-1][2] | found[-1][3]
        if not hasattr(env, "num_envs") and over:
            found.append(env.reset())
        elif env.metadata.get("autoreset_mode") is AutoresetMode.DISABLED and over.any():
            found.append(env.reset(options={"reset_mask": over}))
    return found


def same(first, second):
    return data_equivalence(tuple(first), tuple(second), exact=True)


def test_gymnasiums_checker_has_no_warning(case):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check_env(case.single().unwrapped)
    # The one task whose numbers are not from -1 to 1 is so on purpose.
    expected = ["symmetric and normalized"] if case.name == "SayBoth" else []
    assert [one for one in map(str, caught) if not any(text in one for text in expected)] == []


def test_a_seed_fixes_the_trajectory_on_any_number_of_threads(case):
    first = trajectory(case.vector(threads=1))
    assert all(same(first, trajectory(case.vector(threads=count))) for count in (0, 2, 5))
    has_no_luck = case.name in {"Corridor", "DataCenter"} and "job_chance" not in case.settings
    assert same(first, trajectory(case.vector(), seed=30)) == has_no_luck


@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.value)
def test_the_vector_equals_gymnasiums_own_of_single_ones(case, mode):
    theirs = gymnasium.vector.SyncVectorEnv([case.single] * 5, autoreset_mode=mode)
    ours = case.vector(autoreset_mode=mode)
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    for own, other in zip(trajectory(ours), trajectory(theirs), strict=True):
        # A final observation comes with a mask that the native batch has moved on from.
        for key in ("action_mask", "_action_mask"):
            other[-1].get("final_info", {}).pop(key, None)
        assert own[0] in ours.observation_space
        assert same(own, other)


def invalid_actions(space):
    if isinstance(space, gymnasium.spaces.Dict):
        good = space.sample()
        return [good["values"], {"values": good["values"]}] + [
            good | {key: bad} for key in space for bad in invalid_actions(space[key])
        ]
    good = np.asarray(space.sample())
    if isinstance(space, gymnasium.spaces.Box):
        wrong = [space.high + 0.01, space.low - 0.01, good * np.nan, good + np.inf]
    else:
        wrong = [good * 0 - 1, good + 1000, good + 0.5, good > 0]
    return [*wrong, None, "a", np.stack([good, good]), [good, []]]


@pytest.mark.parametrize("form", ["single", "vector"])
def test_an_invalid_action_is_refused_and_changes_nothing(case, form):
    env, untouched = getattr(case, form)().unwrapped, getattr(case, form)()
    env.reset(seed=1), untouched.reset(seed=1)
    for action in invalid_actions(env.action_space):
        with pytest.raises(cr.InputError, match="will not do"):
            env.step(action)
    assert same(trajectory(env, seed=None), trajectory(untouched, seed=None))


def test_stepping_needs_an_episode(case):
    env, vector = case.single().unwrapped, case.vector()
    for one in (env, vector):
        with pytest.raises(ResetNeeded):
            one.step(one.action_space.sample())
    env.reset(seed=0)
    while not any(env.step(env.action_space.sample())[2:4]):
        pass
    with pytest.raises(ResetNeeded):
        env.step(env.action_space.sample())


@pytest.mark.parametrize("form", ["single", "vector"])
def test_a_state_a_copy_and_a_pickle_all_go_on_as_the_original(case, form):
    env = getattr(case, form)().unwrapped
    last = trajectory(env, steps=3)[-1]
    state, copied, pickled = env.get_state(), copy.deepcopy(env), pickle.dumps(env)
    future = trajectory(env, seed=None)
    other = getattr(case, form)().unwrapped
    assert data_equivalence(other.set_state(pickle.loads(pickle.dumps(state))), last[0])
    env.set_state(state)
    for one in (env, other, copied, pickle.loads(pickled)):
        assert same(trajectory(one, seed=None), future)


def test_a_frame_is_a_picture_that_follows_the_state(case):
    env = case.single(render_mode="rgb_array")
    env.reset(seed=0), env.action_space.seed(0)
    frames = {env.render().tobytes()}
    for _ in range(10):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
        frames.add(env.render().tobytes())
    assert (env.render().shape, env.render().dtype) == ((400, 640, 3), np.uint8)
    assert len(frames) > 1


def test_every_baseline_runs_and_acts_the_same_through_gymnasium(case):
    task = Task.named(case.name, case.settings)
    for name, baseline in task.baselines.items():
        if name == "jump":  # a mistake on purpose
            continue
        settings = case.settings | ({"horizon": 2} if baseline.player else {})
        result = cr.evaluate(case.name, name, set=settings, episodes=1)
        env = gymnasium.make(case.id, **settings | baseline.settings)
        act, total, over = env.unwrapped.baseline(name), 0.0, False
        env.reset(seed=first_seed(0, EVALUATION))
        while not over:
            action = act()
            assert action in env.action_space
            _, reward, *ends, _ = env.step(action)
            total, over = total + reward, any(ends)
        assert total == pytest.approx(result.returns.mean, rel=1e-3)
