import pickle

import numpy as np
import pytest
import scipy

import cloudrudder as cr
from cloudrudder.agents.contenders import contender
from cloudrudder.agents.evaluate import play_out
from cloudrudder.agents.learners import imitation
from cloudrudder.agents.learners.native_layers import Shape, joined, parted
from cloudrudder.agents.policy import network_of
from cloudrudder.agents.train import new_run
from cloudrudder.envs.batch import Batch
from cloudrudder.envs.task import Task

pytestmark = pytest.mark.usefixtures("small_tasks")
ROOM = {"observe": "features", "servers": 5, "job_duration": 20, "horizon": 40, "job_chance": 0.7}
SMALL = {"population": 6, "episodes": 3, "imitate": None}


@pytest.mark.parametrize("env", ["SayBoth", "SaySign", "SayTwice"])
def test_it_learns_to_echo(env):
    """A random policy gets at most 0.5 a step, and the best 1."""
    policy = cr.train(env, "evolution", steps=300_000, param={"hidden": []}).policy
    assert cr.evaluate(env, policy, episodes=200).metrics["reward_per_step"] > 0.88


@pytest.mark.parametrize(
    ("env", "given"),
    [
        ("DataCenter", ROOM),
        ("ResourcePacking", {"observe": "features"}),
        ("Autoscaling", {"horizon": 30, "boot": {"between": [1, 3]}}),
    ],
)
def test_a_member_in_julia_plays_as_its_network_does_in_numpy(env, given):
    task = Task.named(env, given)
    run = new_run(task, "evolution", SMALL | {"shared": True, "relative": 0}, 0)
    learner, first = run.learner, run.learner.first_seed
    members = np.random.default_rng(0).normal(size=(6, len(learner._means[0])))
    for member, fitness in zip(members, learner._fitness(members), strict=True):
        learner._means = [member]
        (batch := Batch(task, 3)).reset(first + np.arange(3))
        play_out(batch, contender(task, run.policy()))
        assert batch.outcomes[:, 0].mean() == pytest.approx(fitness, rel=1e-4)


def test_neither_threads_nor_a_checkpoint_change_the_policy():
    def weights(threads, is_pickled):
        param = SMALL | {"threads": threads, "steps": 10**6}
        run = new_run(Task.named("DataCenter", ROOM), "evolution", param, 0)
        run.advance()
        run = pickle.loads(pickle.dumps(run)) if is_pickled else run
        run.advance()
        return network_of(run.policy()).as_layers()["weights"]

    assert np.array_equal(weights(1, False), weights(2, True))


@pytest.mark.parametrize("activation", ["tanh", "relu", "elu"])
def test_imitation_has_the_gradient_of_differences(activation):
    task = Task.named("DataCenter", ROOM)
    shape = Shape.of(Batch(task, 1), True)
    layers = shape.first_layers((3, 2), np.random.default_rng(0), 1)
    lessons = imitation._watched(shape, task, "matched", 0)
    weights = joined(layers) + np.random.default_rng(1).normal(0, 0.1, len(joined(layers)))

    def judged(weights):
        return imitation.loss(shape, parted(weights, layers), activation, lessons)

    differences = scipy.optimize.approx_fprime(weights, lambda one: judged(one)[0], 1e-7)
    assert judged(weights)[1] == pytest.approx(differences, rel=1e-3, abs=1e-3)


def test_by_imitation_alone_it_plays_as_well_as_a_rule_that_it_can_express():
    given, rule = (
        {"decide": "request", "observe": "features", "horizon": 500},
        "scaled-queue:exponent=0.8",
    )
    param = SMALL | {"imitate": rule, "hidden": [], "spread": 1e-6}
    policy = cr.train("LoadBalancing", "evolution", steps=1, set=given, param=param).policy
    theirs, ours = cr.evaluate("LoadBalancing", [rule, policy], episodes=40).policies
    assert ours.returns.mean == pytest.approx(theirs.returns.mean, rel=0.02)


@pytest.mark.parametrize(
    ("env", "given", "param", "message"),
    [
        ("DataCenterCFD", {}, {}, "weights are more than"),
        ("DevicePower", {}, {"imitate": "timeout"}, "needs other settings"),
        ("Autoscaling", {}, {"imitate": "best"}, "feed-forward"),
    ],
)
def test_what_it_cannot_do_is_refused(env, given, param, message):
    with pytest.raises(cr.InputError, match=message):
        cr.train(env, "evolution", set=given, param=SMALL | param)
