"""No field of a replica is lost on the way through a description or a change."""

from dataclasses import fields

import pytest

import cloudrudder as cr
from cloudrudder.model.application.replica import Replica

OWN = {
    "pool": "blue",
    "cores": 3,
    "smoothing": 2.5,
    "weight": 0.25,
    "speed": 1.5,
    "cores_source": "estimated",
    "discipline": "fcfs",
    "workers": 7,
    "connections": {"db": 2},
    "cpu_limit": 0.5,
    "cpu_limit_at_least": 0.4,
    "is_limit_measured": True,
    "idle_cores": 0.05,
    "cpu_request": 0.25,
    "node": "n",
    "share": "Slowdown(a=0.1)",
    "cost": "Carbon(grams=2)",
    "terms": ["Retries(chance=0.1)"],
    "where": {"address": "10.0.0.1"},
    "refuses": 0.01,
}


def model_with(own):
    replicas = {"a": own, "b": {"weight": 0.75}}
    web = {"replicas": replicas, "rate": 1, "steps": ["1ms", {"wait": "1ms", "name": "db"}]}
    return cr.Model.from_dict({"services": {"web": web}, "nodes": {"n": {"cores": 4}}})


def test_a_description_gives_back_every_field():
    replica = (model := model_with(OWN)).application.replicas[0]
    for field in fields(Replica)[2:]:
        assert getattr(replica, field.name) != getattr(Replica("web", "a"), field.name), field.name
    assert cr.Model.from_dict(model.to_dict()).application.replicas[0] == replica


@pytest.mark.parametrize(
    "change",
    [{"rate": 2}, {"speed": {"b": 2}}, {"balancer": "round-robin"}, {"cost": {"b": None}}],
)
def test_replace_keeps_the_fields_that_it_is_not_given(change):
    model = model_with(OWN)
    assert model.replace(**change).application.replicas[0] == model.application.replicas[0]


def test_replace_makes_all_of_several_changes():
    changed = model_with({"weight": 0.25}).replace(
        rate=4, cores={"b": 2}, speed={"b": 3}, replicas={"a": 2}, balancer="jsq", correct=False
    )
    application = changed.application
    assert (application.rate, application.balancer("web").algorithm) == (4, "shortest-queue")
    assert [(r.name, r.cores, r.speed) for r in application.replicas] == [
        ("a", 1, 1),
        ("a+1", 1, 1),
        ("b", 2, 3),
    ]
