from dataclasses import astuple

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.runtime import calls
from tests.matrix_model import random_description

MODEL = cr.examples.two_backends()
TIMES = [0, 0.2, 0.5]


@pytest.fixture
def tensor(torch):
    return lambda value: torch.tensor(value, dtype=torch.float64, requires_grad=True)


@pytest.fixture(params=["plain", "law and cost", "terms"])
def case(request, ext, retries):
    """A model, and values for its differentiable fields."""
    if request.param == "plain":
        return MODEL, {}
    if request.param == "terms":
        model = MODEL.replace(terms={"*": retries(timeout=0.6), "b2": ext.Orbit()})
        return model, {"RetryQueue.timeout": 0.7, "b2:Orbit.leaving": 1.5}
    model = MODEL.replace(share={"backend": ext.Crowding(0.1)}, cost=ext.Bill([1, 2, 3, 4]))
    return model, {"Crowding.a": 0.15, "b1:Bill.prices": [2, 1, 5, 0]}


def arguments(fields, rate, share, cores, speed, time, *values):
    return {
        "rate": rate,
        "weights": {"b1": share, "b2": 1.5 * (1 - share)},
        "cores": {"backend": cores},
        "speed": {"frontend": speed},
        "service_time": {"b2": time},
        "fields": dict(zip(fields, values, strict=True)),
    }


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_gradcheck_passes_on_every_stationary_output(torch, tensor, case, mode):
    (model, fields), inputs = case, [[12.0, 16.0], [0.3, 0.6], 3.5, 1.1, 0.15]
    function = cr.learning.TorchModel(model, mode=mode)

    def outputs(*values):
        given = arguments(fields, *values)
        state = function.stationary(**given)
        tables = (vars(state.latency), state.in_flight, state.utilization, state.rate, state.states)
        others = [state.in_transit, function.percentile(90, **given)]
        return (
            *(one for table in tables for one in table.values()),
            *others,
            *[state.cost] * (state.cost is not None),
        )

    assert torch.autograd.gradcheck(outputs, [tensor(one) for one in [*inputs, *fields.values()]])


def test_gradcheck_passes_far_out_in_the_tail(torch, tensor):
    function = cr.learning.TorchModel(MODEL)
    assert torch.autograd.gradcheck(
        lambda *values: function.percentile(99.9, **arguments({}, *values)),
        [tensor(one) for one in (12.0, 0.3, 3.5, 1.1, 0.15)],
        eps=1e-4,  # inverting the transform leaves 5e-11 s of rounding there
    )


@pytest.mark.parametrize("start", ["empty", "stationary"])
@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_gradcheck_passes_on_trajectories(torch, tensor, case, mode, start):
    (model, fields), inputs = case, [[12.0, 18.0, 9.0], [0.3, 0.6, 0.5], 3.5, 1.1, 0.15]
    function = cr.learning.TorchModel(model, mode=mode)

    def outputs(*values):
        path = function.trajectory(TIMES, start=start, **arguments(fields, *values))
        return *path.in_flight.values(), path.in_transit, *path.states.values()

    assert torch.autograd.gradcheck(outputs, [tensor(one) for one in [*inputs, *fields.values()]])


@pytest.mark.parametrize("seed", range(4))
def test_the_adjoint_agrees_with_forward_mode_on_random_call_trees(torch, tensor, seed):
    random = np.random.default_rng(seed)
    model = cr.Model.from_dict(random_description(random))
    names, found = list(model.predict(method="fluid").replicas), []
    values, seeds = random.uniform(1, 2, (3, len(names))), random.normal(size=len(names))
    for mode in ("forward", "adjoint"):
        # The rate is level, so only the derivatives have a transient for the steps to resolve.
        inputs, rates = tensor(values), tensor([5.0] * 3)
        weights, cores, speed = (dict(zip(names, row, strict=True)) for row in inputs)
        function, given = cr.learning.TorchModel(model, mode=mode), {"cores": cores, "speed": speed}
        path = function.trajectory(TIMES, rates, weights, start="stationary", **given).in_flight
        loss = sum(seed * path[name].sum() for seed, name in zip(seeds, names, strict=True))
        loss = loss + function.stationary(rates[0], weights, **given).latency.p95
        found.append(
            torch.cat([one.flatten() for one in torch.autograd.grad(loss, [inputs, rates])])
        )
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-5)


def test_values_and_gradients_are_the_published_ones(tensor):
    state = cr.learning.TorchModel(MODEL).stationary(weights={"b1": (share := tensor(0.6))})
    assert [one.item() for one in vars(state.latency).values()][1:] == pytest.approx(
        [0.24211, 0.46313, 0.59638], abs=1e-5
    )
    (3 * state.in_flight["b1"] + state.in_flight["b2"]).backward()
    assert share.grad.item() == pytest.approx(8.71795, abs=1e-5)


def test_a_batch_is_one_call_and_equals_the_models_own_answers(torch, case, monkeypatch):
    function, entered, call = cr.learning.TorchModel(model := case[0]), [], calls.call
    rates, weights = (
        torch.linspace(5, 15, 20)[:, None],
        torch.tensor([[1.0, 3], [2, 1]], requires_grad=True),
    )
    function.stationary()
    monkeypatch.setattr(
        calls, "call", lambda name, *a, **k: entered.append(name) or call(name, *a, **k)
    )
    state = function.stationary(rates, {"backend": weights}, service_time={"b1": 0.091})
    state.latency.p95.sum().backward()
    assert [name for name in entered if name != "thread_count"] == [
        "evaluate_batch",
        "pull_back_batch",
    ]
    assert (state.latency.p95.shape, state.latency.p95.dtype) == ((20, 2), torch.float32)
    own = model.replace(speed={"b1": 2}).predict(15, {"b1": 1, "b2": 3}, method="fluid")
    assert [one[-1, 0].item() for one in vars(state.latency).values()] == pytest.approx(
        astuple(own.latency)
    )
    assert state.rate["b2"][-1, 0].item() == pytest.approx(own.replicas["b2"].rate)

    path = function.trajectory(TIMES, torch.tensor([[10.0, 20, 0], [14, 14, 14]]))
    assert path.in_flight["b1"][0].tolist() == pytest.approx(
        model.trajectory(TIMES, [10, 20, 0]).in_flight["b1"]
    )
    assert function.trajectory(TIMES).in_transit.tolist() == pytest.approx(
        path.in_transit[1].tolist()
    )


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_overload_is_infinite_and_spoils_no_gradient(torch, tensor, mode):
    function, rate = cr.learning.TorchModel(MODEL, mode=mode), tensor([14.0, 60.0])
    state = function.stationary(rate, {"b1": 1}, cores={"frontend": torch.inf})
    assert (state.stable.tolist(), state.latency.p95[1].item()) == ([True, False], torch.inf)
    (state.latency.p95.square() + state.utilization["b1"]).sum().backward()
    assert rate.grad[0] > rate.grad[1] == pytest.approx(0.182 / 4)
    path = function.trajectory(TIMES, rate[:, None], start="stationary")
    assert path.in_transit.isfinite().tolist() == [[True] * 3, [False] * 3]
    assert function.stationary(torch.ones(0)).stable.shape == (0,)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rate": [1, -2]}, "-2.0 will not do"),
        ({"weights": {"b3": 1}}, "no replica, pool or service named 'b3'"),
        ({"weights": {"b1": [0.5, 1.5]}}, "add up to more than 1"),
        ({"weights": {"backend": [1, 2, 3]}}, "a weight for each of b1, b2"),
        ({"weights": [0.5, 0.5]}, "give tensors by name"),
        ({"cores": {"b1": float("nan")}}, "nan will not do"),
        ({"rate": [1, 2], "cores": {"b1": [1, 2, 3]}}, "do not broadcast"),
        ({"speed": {"b1": 1}, "service_time": {"backend": 1}}, "both a speed and a service_time"),
        ({"fields": {"Law.a": 1}}, "no differentiable field"),
    ],
)
def test_bad_arguments_are_refused_by_name(given, message):
    with pytest.raises(cr.InputError, match=message):
        cr.learning.TorchModel(MODEL).stationary(**given)


def test_a_batch_is_not_mistaken_for_time_and_a_rule_is_not_ignored(ext):
    with pytest.raises(cr.InputError, match="last axis is time"):
        cr.learning.TorchModel(MODEL).trajectory(TIMES, [10, 12])
    with pytest.raises(cr.InputError, match="only the simulator knows Turns"):
        cr.learning.TorchModel(MODEL.replace(balancer=ext.Turns()))


PARALLEL = cr.Model.from_dict(
    {
        "services": {
            "web": {"rate": 5, "steps": [{"parallel": [{"call": "a"}, {"call": "b"}]}, "20ms"]},
            "a": {"steps": [{"mean": "50ms", "cv": 0.6}]},
            "b": {"steps": ["60ms"]},
        }
    }
)


@pytest.mark.parametrize("mode", ["forward", "adjoint"])
def test_a_trajectory_in_two_parts_is_the_whole_one_with_its_gradient(torch, tensor, mode):
    """The speeds change which of the parallel calls is the longer."""
    function = cr.learning.TorchModel(PARALLEL, mode=mode)
    rates, speeds = tensor([[4.0, 9.0, 9.0], [6.0, 2.0, 2.0]]), tensor([1.0, 0.5, 0.5])
    whole = function.trajectory([0, 0.3, 0.7], rates, speed={"a": speeds})
    first = function.trajectory([0, 0.3], rates[:, :1], speed={"a": speeds[0]})
    second = function.trajectory([0.3, 0.7], rates[:, 1:2], speed={"a": speeds[1]}, start=first.end)
    results = [
        path.in_flight["web"][:, -1] + path.in_flight["a"][:, -1] for path in (whole, second)
    ]
    assert torch.allclose(*results, rtol=1e-5)
    slopes = [torch.autograd.grad(one.sum(), [rates, speeds], retain_graph=True) for one in results]
    for expected, found in zip(*slopes, strict=True):
        assert expected[..., :2].abs().min() > 1e-5
        assert torch.allclose(expected, found, rtol=1e-3, atol=1e-6)
    cut = function.trajectory([0, 1], start=first.end.detach())
    assert not cut.in_flight["a"].requires_grad


def test_given_requests_drain_as_the_closed_form_says(torch, tensor):
    model = cr.Model.from_dict(
        {"services": {"s": {"rate": 3, "discipline": "delay", "steps": ["500ms"]}}}
    )
    count, times = tensor([10.0, 4.0]), torch.tensor([0, 0.2, 1.0], dtype=torch.float64)
    path = cr.learning.TorchModel(model).trajectory(times, start={"s": count})
    assert torch.allclose(
        path.in_flight["s"], 1.5 + (count[:, None] - 1.5) * (-2 * times).exp(), rtol=1e-4
    )
    path.in_flight["s"][:, -1].sum().backward()
    assert count.grad.tolist() == pytest.approx([np.exp(-2)] * 2, rel=1e-3)


def test_a_wrong_start_is_refused(torch):
    function, other = cr.learning.TorchModel(MODEL), cr.learning.TorchModel(PARALLEL)
    for start, message in [
        (other.trajectory(TIMES).end, "this model's"),
        ({"b9": 1}, "no replica named"),
        ({"b1": -1}, "a count from 0"),
        ({"b1": torch.ones(3)}, "do not fit together"),
    ]:
        with pytest.raises(cr.InputError, match=message):
            function.trajectory(TIMES, torch.ones(2, 1), start=start)
