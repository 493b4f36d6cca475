"""The fast model: its fit, its file, and its agreement with the solver."""

import gymnasium
import numpy as np
import pytest
from scipy.optimize import approx_fprime

import cloudrudder as cr
from cloudrudder.airflow import fast_model
from cloudrudder.airflow.mixing import loss_and_slopes
from cloudrudder.airflow.room_file import read_room
from tests.airflow.conftest import SMALL

STORED = SMALL.with_name("format1.fitted")


def inlets_after(seconds, action, **settings):
    """Means over the last third."""
    env = gymnasium.make("cloudrudder/DataCenterCFD-v0", **settings).unwrapped
    env.reset(seed=0)
    found = []
    for _ in range(seconds):
        env.step(np.array(action))
        found.append(env._batch.details(0)["servers"]["inlet"])
    return np.mean(found[-seconds // 3 :], axis=0)


def test_the_slopes_of_the_fit_are_those_of_its_loss():
    random = np.random.default_rng(0)
    data = [random.normal(size=(7, width)) for width in (4, 2, 3)]
    hidden, scores = random.normal(size=(2, 5)), random.normal(size=(6, 3))

    def loss(numbers):
        return loss_and_slopes(*data, numbers[:10].reshape(2, 5), numbers[10:].reshape(6, 3))[0]

    slopes = np.append(*loss_and_slopes(*data, hidden, scores)[1:])
    assert slopes == pytest.approx(approx_fprime(np.append(hidden, scores), loss), abs=1e-6)


@pytest.mark.parametrize(("leaks", "less"), [(False, 0), (True, 0.2)])
def test_a_packaged_model_is_of_the_packaged_room_and_predicts_the_solver(leaks, less):
    file, own = fast_model.LEAKY_FILE if leaks else fast_model.THESIS_FILE, read_room()
    room, _ = fast_model.parts_of(fast_model.from_bytes(file.read_bytes(), ""))
    assert (room.devices, room.leaks) == (own.devices, (own if leaks else own.sealed()).leaks)
    flows = np.array([-0.1, 0.2, 0.1, 0.15]) - less  # uneven, and short of air
    fitted, solved = (
        inlets_after(90, [-0.3, -0.1, -0.2, 0, *flows], air=air, leaks=leaks)
        for air in ("fitted", "solver")
    )
    assert np.ptp(room.by_rack(solved)) > 1
    assert np.abs(room.by_rack(fitted - solved)).max() < 0.5


def test_a_fit_to_another_room_predicts_its_solver(tmp_path, edited):
    # Without the metal, it is soon forgotten that the two start differently.
    model = cr.airflow.fit_room(edited("[racks]", "[server]\ncoupling = 0\n[racks]"), settings=40)
    model.save(path := tmp_path / "small.fitted")
    assert 0 < model.errors["usual_median"] < 0.5
    settings = {"room": path, "job_duration": 230}
    fitted, solved = (
        inlets_after(600, [-0.5, -0.7, 0, 0], air=air, **settings) for air in ("fitted", "solver")
    )
    assert np.ptp(solved) > 2
    assert np.abs(fitted - solved).mean() < 0.5


def test_a_room_without_load_has_a_finite_fit(edited):
    room = edited("load = 250", "load = 0", "[100, 150, 200, 250, 300, 350]", "0")
    assert np.isfinite(list(cr.airflow.fit_room(room, settings=10).errors.values())).all()


def test_a_stored_model_of_format_1_gives_what_it_gave():
    found = inlets_after(30, [-0.5, -0.7, 0, 0], room=STORED, job_duration=230)
    assert found[[0, 5, 11]] == pytest.approx([24.208, 25.887, 29.810], abs=1e-3)


def test_a_stored_model_of_format_2_gives_what_it_gave():
    stored = SMALL.with_name("format2.fitted")
    found = inlets_after(30, [-0.5, -0.7, 0, 0], room=stored, job_duration=230)
    assert found[[0, 5, 8]] == pytest.approx([23.080, 25.342, 22.499], abs=1e-3)
    with pytest.raises(cr.InputError, match="Yours has its own"):
        inlets_after(1, [0] * 4, room=stored, leaks=True)


def test_a_damaged_or_foreign_file_is_refused(tmp_path):
    (path := tmp_path / "room.fitted").write_bytes(STORED.read_bytes()[:-300])
    for room, message in [
        (path, "cut off or damaged"),
        (SMALL.with_name("format1.checkpoint"), "not a fitted room"),
        (SMALL, "has no fast model"),
        (tmp_path / "none", "cannot read it"),
    ]:
        with pytest.raises(cr.InputError, match=message):
            cr.evaluate("DataCenterCFD", set={"room": room})
