import numpy as np
import pytest

import cloudrudder as cr

THREE, PRICES = cr.examples.three_backends(), {"b1": 3, "b2": 2, "b3": 1}


def shares(history):
    return history.to_frame().filter(like="weight.").to_numpy()


def test_a_small_step_is_the_gradient_of_the_thesiss_cost_by_the_logits():
    # On single cores the fluid model's populations are exact, so the fit can match this model.
    replicas = {name: {"speed": i + 1, "weight": 2 - i / 2} for i, name in enumerate(PRICES)}
    model = cr.Model.from_dict(
        {"services": {"s": {"rate": 20, "replicas": replicas, "steps": ["50ms"]}}}
    )

    def objective(logits, weight):
        prediction = model.predict(
            weights=dict(zip(PRICES, np.exp(logits), strict=True)), method="fluid"
        )
        cost = sum(price * prediction.replicas[name].in_flight for name, price in PRICES.items())
        return cost + weight * prediction.latency.p95

    history = cr.simulate_control(
        model, "p95=300ms", PRICES, steps=2, window=3000, step_size=0.01, method="fluid"
    )
    before, after = np.log(shares(history))
    weight = 5 * np.exp(10 * (history.steps[0].latency - 0.3))
    slopes = [
        (objective(before + h, weight) - objective(before - h, weight)) / 2e-4
        for h in 1e-4 * np.eye(3)
    ]
    moved = after - before
    assert moved - moved.mean() == pytest.approx(-0.01 * np.array(slopes), rel=0.1)


def test_steps_are_bounded_and_events_take_effect_even_through_overload():
    events = {3: {"rate": 40}, 8: {"cost": {"b3": 9}, "speed": {"b2": 2}, "slo": "p95=2s"}}
    history = cr.simulate_control(
        THREE, "p95=600ms", PRICES, events=events, steps=14, window=60, max_step=0.1
    )
    path, frame = shares(history), history.to_frame()
    assert np.linalg.norm(np.diff(path, axis=0), axis=1).max() == pytest.approx(0.1)
    assert list(frame.rate[[2, 3]]) + list(frame.limit[[7, 8]]) == [15, 40, 0.6, 2]
    assert path[-1, 2] < 0.6 * path[8, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": {2: {"rat": 3}}}, "Did you mean 'rate'"),
        ({"events": {40: {"rate": 3}}}, "from 0 to 39"),
        ({"events": {30: {"cost": {"b9": 1}}}}, "named 'b9'"),
        ({"method": "auto"}, "thesis, fluid"),
    ],
)
def test_a_wrong_request_is_refused(options, message):
    with pytest.raises(cr.InputError, match=message):
        cr.simulate_control(THREE, "p95=600ms", PRICES, **options)
