import gymnasium
import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.agents.evaluate import episode_seeds
from cloudrudder.agents.shipped import pretrained_file
from cloudrudder.envs.systems.dag_packing import GREEDY
from cloudrudder.envs.task import Task
from cloudrudder.studies.comparing import played
from cloudrudder.studies.spear import checks
from tests.envs.random_jobs import random_job

ID = "cloudrudder/DagPacking-v0"
SEARCHES = ("tree-search", "pretrained")
OWN = {
    "capacity": {"cpu": 10, "memory": 1.5},
    "jobs": [random_job(np.random.default_rng(seed), 25, f"j{seed}") for seed in range(4)],
}


@pytest.mark.parametrize(
    ("settings", "capacity"),
    [
        ({"tasks": 40}, [20, 20]),
        ({"graphs": "wide", "tasks": 60}, [20, 20]),
        ({"jobs": OWN}, [10, 1.5]),
    ],
    ids=["layered", "wide", "own"],
)
@pytest.mark.parametrize("policy", [*GREEDY, "tree-search", "random", "pretrained"])
def test_schedules_are_feasible_and_minus_the_return_is_the_makespan(policy, settings, capacity):
    for one in played("DagPacking", settings, policy, budget=20, least_budget=3):
        assert checks.is_feasible(one, capacity)
        assert -one["return"] == one["makespan"] == checks.makespan(one)
        assert (
            checks.simple_bound(one, capacity)
            <= one["lower_bound"] + 1e-9
            <= one["makespan"] + 2e-9
        )


def test_the_checker_sees_each_kind_of_fault():
    (good,) = played("DagPacking", {"tasks": 20}, "tetris", episodes=1)
    assert not checks.is_feasible(good, [19, 19])
    assert not checks.is_feasible(good | {"edges": good["edges"][::-1]}, [20, 20])
    assert not checks.is_feasible(good | {"counts": 2 * good["counts"]}, [20, 20])


def test_both_searches_find_the_brute_force_optimum_which_the_bound_never_passes():
    plain, guided = (played("DagPacking", {"tasks": 8}, one, 30) for one in SEARCHES)
    for one, other in zip(plain, guided, strict=True):
        best = checks.optimum(one, [20, 20])
        assert one["lower_bound"] - 1e-9 <= one["makespan"] == other["makespan"] == best


def test_each_heuristic_starts_with_the_task_that_its_rule_names():
    def task(name, duration, cpu, *parents):
        return {"name": name, "duration": duration, "demand": {"cpu": cpu}, "parents": parents}

    tasks = [
        task("short", 1, 6),
        task("wide", 3, 9),
        task("head", 2, 6),
        task("tail", 9, 1, "head"),
    ]
    jobs = {"capacity": {"cpu": 10}, "tasks": tasks}
    firsts = {
        name: played("DagPacking", {"jobs": jobs}, name, 1)[0]["run_stages"][0] for name in GREEDY
    }
    assert firsts == {"sjf": 1, "tetris": 2, "critical-path": 3, "graphene": 3}


def test_graphene_lets_long_tasks_overlap_where_the_critical_path_does_not():
    """Each long task needs little, but follows a short one that needs nearly all."""
    tasks = []
    for k, seconds in enumerate([100, 96, 92]):
        own = {f"r{k}": 0.1}
        tasks.append(
            {"name": f"gate{k}", "duration": 1, "demand": {"r0": 0.95, "r1": 0.95, "r2": 0.95}}
        )
        tasks.append(
            {"name": f"long{k}", "duration": seconds, "demand": own, "parents": [f"gate{k}"]}
        )
    jobs = {"capacity": {"r0": 1, "r1": 1, "r2": 1}, "tasks": tasks}
    result = cr.evaluate(
        "DagPacking", ["critical-path", "graphene"], set={"jobs": jobs}, episodes=1
    )
    assert [one.metrics["makespan"] for one in result.policies] == [101 + 97 + 93, 103]


def test_generated_graphs_have_the_stated_shape():
    graphs = played("DagPacking", {}, "sjf", episodes=30)
    numbers = np.concatenate([np.append(one["durations"], one["demands"]) for one in graphs])
    assert set(numbers) == set(range(1, 21))
    assert (numbers.mean(), numbers.std()) == pytest.approx((10, 4.8), abs=0.15)
    for one in graphs:
        parents = np.bincount(one["edges"][1], minlength=101)[1:]
        assert 2 <= (parents == 0).sum() <= 5 and parents.max() == 3  # noqa: PT018
        assert len(np.unique(one["edges"], axis=1).T) == len(one["edges"].T)


def test_a_task_that_fits_is_visible_behind_any_number_that_do_not():
    tasks = [{"name": k, "duration": 9, "demand": {"cpu": 3}} for k in range(5)]
    jobs = {
        "capacity": {"cpu": 4},
        "tasks": [*tasks, {"name": "small", "duration": 1, "demand": {"cpu": 1}}],
    }
    env = gymnasium.make(ID, jobs=jobs, visible=2)
    assert list(env.reset(seed=0)[1]["action_mask"]) == [1, 1, 0]
    assert list(env.step(0)[4]["action_mask"]) == [0, 1, 1]


def test_the_search_recovers_when_its_advice_is_not_followed():
    env = gymnasium.make(ID, tasks=12)
    search, over = env.unwrapped.baseline("tree-search"), False
    _, info = env.reset(seed=0)
    while not over:
        assert info["action_mask"][search()]
        _, _, over, _, info = env.step(np.flatnonzero(info["action_mask"])[-1])


def test_the_guide_in_julia_is_the_policy_that_numpy_runs():
    policy = cr.load_policy(pretrained_file(task := Task.named("DagPacking")))
    given = {"observe": "features"}
    episodes = played("DagPacking", given, policy, 4, budget=0, least_budget=0)
    for seed, alone in zip(episode_seeds(task, 4, 0).tolist(), episodes, strict=True):
        env, over = gymnasium.make(ID, **given), False
        seen, info = env.reset(seed=seed)
        while not over:
            seen, _, over, _, info = env.step(policy(seen, info["action_mask"]))
        assert info["metrics"]["makespan"] == alone["makespan"]


def test_the_guided_search_beats_every_heuristic():
    param = {"budget": 100, "least_budget": 10}
    result = cr.evaluate("DagPacking", ["pretrained", *GREEDY], set={"tasks": 50}, param=param)
    assert all(one.difference.high < 0 for one in result.policies[1:])
