"""The thesis's learned correction as a universal differential equation, under SciMLSensitivity.

The simulator stands in for the real system. The correction is trained at four splits of the
traffic, and scored at three others.

Run: python examples/sciml/universal.py
It writes corrected.model and universal.png, and prints:

    plain: the populations are 3.0% off where it was not trained
    corrected: the populations are 0.6% off where it was not trained
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import cloudrudder as cr
from cloudrudder.plots import COLORS, style

TRAINED, HELD_OUT = [0.1, 0.35, 0.65, 0.9], [0.2, 0.5, 0.8]

jl = cr.julia.using("OrdinaryDiffEq", "SciMLSensitivity")
jl.include(str(Path(__file__).with_name("universal.jl")))
model = cr.examples.two_backends()
network, setting = model.to_julia()


def in_flight(answer, shares, **options):
    """A row for each share of b1, and a column for each replica."""
    results = [answer(weights={"b1": share}, **options) for share in shares]
    return np.array([[one.in_flight for one in result.replicas.values()] for result in results])


settings = [jl.Setting(network, setting, weights=[1, share, 1 - share]) for share in TRAINED]
trained, losses = jl.train(network, settings, in_flight(model.simulate, TRAINED))
cr.Model.from_julia(trained, setting).save("corrected.model")

corrected, truth = cr.load("corrected.model"), in_flight(model.simulate, HELD_OUT)
for name, one in (("plain", model), ("corrected", corrected)):
    error = np.abs(in_flight(one.predict, HELD_OUT, method="fluid") / truth - 1).mean()
    print(f"{name}: the populations are {error:.1%} off where it was not trained")

with style():
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6))
    left.semilogy(np.asarray(losses), color=COLORS["model"])
    left.set(title="Training loss", xlabel="step of Adam")
    left.yaxis.set_major_formatter("{x:g}")
    shares = np.linspace(0.1, 0.9, 17)
    for name, one, color in (("plain", model, "today"), ("corrected", corrected, "model")):
        totals = in_flight(one.predict, shares, method="fluid").sum(axis=1)
        right.plot(shares, totals, color=COLORS[color], label=name)
    right.plot(HELD_OUT, truth.sum(axis=1), "o", color="black", label="simulated, held out")
    right.set(title="Requests at the replicas", xlabel="share of b1")
    right.legend()
    figure.savefig("universal.png")
