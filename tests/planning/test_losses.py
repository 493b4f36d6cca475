"""`without_one` where the losses are checked in groups, against a search for each."""

import numpy as np
import pytest

import cloudrudder as cr
from cloudrudder.model.predict import by_simulation
from cloudrudder.planning.capacity import capacity_surrogate
from cloudrudder.planning.search import losses
from cloudrudder.planning.search.limits import parse_limits
from cloudrudder.planning.search.rates import highest_rate

SERVICES = 14


@pytest.fixture(autouse=True)
def short_simulations(monkeypatch):
    monkeypatch.setattr(by_simulation, "_MOST_EVENTS", 600_000)
    monkeypatch.setattr(by_simulation, "_EVENTS_PER_RUN", 300_000)


@pytest.fixture
def searched_alone(monkeypatch):
    found, search = [], losses._Losses._searched
    monkeypatch.setattr(
        losses._Losses, "_searched", lambda self, loss: found.append(loss) or search(self, loss)
    )
    return found


def fan(seed, *, is_parallel=False, pools=False, **each):
    """A front that calls every service, in turn or in pairs. A few services have little room."""
    random, services = np.random.default_rng(seed), {}
    for number in range(SERVICES):
        count = int(random.integers(4, 9))
        replicas = {
            f"s{number}-{i}": {"speed": random.uniform(0.85, 1.2)}
            | ({"pool": f"zone{i % 2}"} if pools else {})
            for i in range(count)
        }
        work = count * random.uniform(0.01, 0.05)
        services[f"s{number}"] = {"replicas": replicas, "steps": [work], **each}
    calls = [{"call": name} for name in services]
    steps = [{"parallel": calls[i : i + 2]} for i in range(0, SERVICES, 2)]
    front = {"rate": 5, "cores": "inf", "steps": ["1ms", *(steps if is_parallel else calls)]}
    return {"services": {"front": front, **services}}


def found_and_direct(tables, services=None):
    """The rates without one replica, and their ratios to those of a model that lacks it."""
    model = cr.Model.from_dict(tables)
    limits = parse_limits(f"p95={model.predict(rate=11).latency.p95}s")
    surrogate = capacity_surrogate(model, limits, None, "auto")
    lost, rates = losses.rates_without_one(surrogate, highest_rate(surrogate))
    assert rates.pop("front") == 0
    ratios = [
        rates[service]
        / highest_rate(
            capacity_surrogate(model.replace(replicas={lost[service]: 0}), limits, None, "auto")
        )
        for service in services or rates
    ]
    return rates, np.array(ratios)


@pytest.mark.parametrize(
    "tables",
    [
        pytest.param(fan(1, is_parallel=True), id="parallel calls"),
        pytest.param(fan(2, cores=2, workers=1), id="slots"),
        pytest.param(fan(3, balancer="least-request"), id="least request"),
        pytest.param(fan(4, is_parallel=True, pools=True, balancer="shortest-queue"), id="pools"),
    ],
)
def test_a_rate_from_a_group_is_a_little_below_that_of_a_search_of_its_own(tables, searched_alone):
    rates, ratios = found_and_direct(tables)
    assert ratios.max() < 1.02
    assert ratios.min() > 0.9
    assert len(set(rates.values())) < SERVICES - 2
    assert len(searched_alone) < SERVICES / 2


def test_a_parallel_call_that_only_a_loss_makes_the_slowest_is_not_taken_for_mild():
    tables = fan(5)
    tables["services"] |= {
        "hidden": {"replicas": {"x": {}, "y": {}}, "steps": ["85ms"]},
        "slow": {"cores": "inf", "steps": [{"mean": "1s", "cv": 0.3}]},
    }
    tables["services"]["front"]["steps"] += [{"parallel": [{"call": "hidden"}, {"call": "slow"}]}]
    _, (ratio,) = found_and_direct(tables, ["hidden"])
    assert 0.9 < ratio < 1.02


def test_a_loss_that_helps_is_in_no_group(monkeypatch):
    groups, first_group = [], losses._Losses._first_group

    def noted(self, left, *others):
        size, rate = first_group(self, left, *others)
        groups.append(left[:size])
        return size, rate

    monkeypatch.setattr(losses._Losses, "_first_group", noted)
    tables = fan(6)
    replicas = {"far": {"cores": 2, "weight": 1}, "a": {"weight": 0.5}, "b": {"weight": 0.5}}
    tables["services"]["spread"] = {"replicas": replicas, "steps": ["10ms"]}
    tables["services"]["front"]["steps"] += [{"call": "spread"}]
    tables["links"] = [{"from": "front", "to": "far", "delay": "300ms"}]
    _, ratios = found_and_direct(tables, ["s0", "spread"])
    assert 0.9 < ratios.min() <= ratios.max() < 1.02
    assert [cr.Model.from_dict(tables).application.names.labels.index("far")] in groups


def test_losses_that_may_shield_each_other_from_a_storm_are_not_grouped():
    tables = fan(7, workers=4)
    tables["services"]["front"]["calls"] = {"s0": {"timeout": "5s", "attempts": 2}}
    model = cr.Model.from_dict(tables)
    surrogate = capacity_surrogate(model, parse_limits("p95=9s"), None, "auto")
    firsts = [members[0] for members in model.application.names.services.values()][1:]
    assert losses._Losses(surrogate, 10, firsts)._fit_for_groups() == []


@pytest.mark.parametrize("slo", ["errors=1%", "mean=4s"])
def test_groups_also_hold_where_short_queues_refuse(slo):
    model = cr.Model.from_dict(fan(8, workers={"size": 2, "queue": 3}))
    found = cr.capacity(model, slo)
    for service in ("s1", "s6", "s12"):
        smaller = model.replace(replicas={found.lost[service]: 0})
        direct = highest_rate(capacity_surrogate(smaller, parse_limits(slo), None, "auto"))
        assert 0.9 < found.without_one[service] / direct < 1.02
