import gymnasium
import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.studies.comparing import played
from cloudrudder.studies.deeprm import REFERENCE
from cloudrudder.studies.spear.checks import is_feasible

ID = "cloudrudder/ResourcePacking-v0"
ONE_KIND = {
    "capacity": {"cpu": 4, "disk": 2},
    "tasks": [{"name": "a", "duration": 3, "demand": {"cpu": 3, "disk": 1}}],
}


@pytest.mark.parametrize("objective", ["slowdown", "completion"])
@pytest.mark.parametrize("policy", ["sjf", "packer", "tetris", "random", "pretrained"])
def test_capacity_holds_and_minus_the_return_is_the_objective(policy, objective):
    for one in played("ResourcePacking", {"objective": objective}, policy, episodes=20):
        assert is_feasible(one, [10, 10])
        arrivals, lengths = one["run_stages"] - 1, one["durations"][one["run_stages"] - 1]
        assert (one["run_starts"] >= arrivals).all()
        times = one["run_starts"] + lengths - arrivals
        assert [one["slowdown"], one["completion_time"]] == pytest.approx(
            [np.mean(times / lengths), times.mean()], rel=1e-12
        )
        assert -one["return"] == pytest.approx(
            sum(times / lengths if objective == "slowdown" else times), rel=1e-12
        )


@pytest.mark.parametrize("observe", ["compact", "image"])
@pytest.mark.parametrize("chance", REFERENCE)
def test_the_baselines_match_the_authors_simulator(chance, observe):
    settings = {"arrival_chance": chance, "observe": observe}
    result = cr.evaluate(
        "ResourcePacking",
        list(REFERENCE[chance]),
        set=settings,
        episodes=400 if observe == "compact" else 200,
    )
    assert {one.name: one.metrics["slowdown"] for one in result.policies} == pytest.approx(
        REFERENCE[chance], rel=0.1
    )


def test_the_image_has_the_published_layout():
    assert gymnasium.make(ID, observe="image").observation_space.shape == (20, 224)
    env = gymnasium.make(
        ID, observe="image", jobs=ONE_KIND, arrival_chance=1, slots=1, lookahead=6, backlog=12
    )
    env.reset(seed=0)
    for action in (0, 1, 0, 1, 1, 1):
        image, *_ = env.step(action)
    # At time 4 the second job has two steps left, the third is in the slot, and two more wait.
    assert ["".join(str(int(pixel)) for pixel in row) for row in image] == [
        "1110" "1110" "10" "10" "11" "0",
        "1110" "1110" "10" "10" "00" "0",
        "0000" "1110" "00" "10" "00" "0",
        *["0" * 15] * 3,
    ]  # fmt: skip


def test_a_job_beyond_the_lookahead_advances_the_clock_and_a_full_backlog_drops():
    env = gymnasium.make(
        ID, jobs=ONE_KIND, arrival_chance=1, slots=1, lookahead=4, backlog=0, arrival_steps=4
    )
    env.reset(seed=0)
    steps = [env.step(0) for _ in range(9)]
    assert [round(-3 * step[1]) for step in steps] == [0, 1, 2, 0, 2, 2, 2, 0, 2]
    while not (last := env.step(0))[2]:
        pass
    assert (last[4]["metrics"]["jobs"], last[4]["metrics"]["dropped"]) == (3, 1)


def test_the_pretrained_policy_is_a_tenth_below_sjf():
    sjf, learned = cr.evaluate("ResourcePacking", ["sjf", "pretrained"], episodes=500).policies
    assert learned.difference.low > -0.1 * sjf.returns.mean
    assert learned.metrics["unfinished"] == 0


def test_imitation_copies_its_teacher(require_learning):
    param = {"imitate": "sjf", "imitation_steps": 10**6, "copies": 100}
    policy = cr.train("ResourcePacking", steps=100_000, param=param).policy
    sjf, copy = cr.evaluate("ResourcePacking", ["sjf", policy]).policies
    assert copy.metrics["slowdown"] == pytest.approx(sjf.metrics["slowdown"], rel=0.1)


def test_a_policy_takes_images(require_learning):
    param = {"copies": 4, "siblings": 2, "imitation_steps": 8}
    policy = cr.train("ResourcePacking", steps=100, set={"observe": "image"}, param=param).policy
    images, _ = gymnasium.make_vec(policy.env_id, 3, **policy.settings).reset(seed=0)
    assert (
        list(policy(images))
        == [policy(one) for one in images]
        == list(policy(images.reshape(3, -1)))
    )


def test_a_dropped_job_costs_its_penalty():
    given = {"backlog": 0, "slots": 2, "arrival_chance": 1}
    free, priced = (
        cr.evaluate("ResourcePacking", "sjf", set=given | {"drop_penalty": one}, episodes=5)
        for one in (0, 7)
    )
    assert free.metrics["dropped"] > 5
    assert free.returns.mean - priced.returns.mean == pytest.approx(7 * free.metrics["dropped"])


def test_holding_long_jobs_beats_sjf_only_where_arrivals_soon_end():
    gains = [
        cr.evaluate(
            "ResourcePacking", ["sjf", "patient-sjf"], set={"arrival_steps": steps}, episodes=100
        )
        .policies[1]
        .difference
        for steps in (50, 500)
    ]
    assert gains[0].low > 0 > gains[1].high
