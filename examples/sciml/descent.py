"""The thesis's load-balancing descent, with ForwardDiff through a solver of OrdinaryDiffEq.

Three backends share the traffic. The load rises by half at step 14, and the prices swap at step 27.
The thesis measures a cluster at each step; here the model's own p95 stands in for that.

Run: python examples/sciml/descent.py
It writes descent.png, and prints:

    step 0: shares 79% 11% 11%, cost 8.98, p95 0.531 s
    step 13: shares 2% 7% 91%, cost 2.59, p95 0.574 s
    step 26: shares 1% 20% 78%, cost 4.45, p95 0.586 s
    step 39: shares 4% 71% 25%, cost 7.80, p95 0.507 s
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

import cloudrudder as cr
from cloudrudder.plots import COLORS, style

LIMIT, STEP_SIZE, LONGEST_MOVE = 0.6, 0.5, 0.15

jl = cr.julia.using("ForwardDiff", "OrdinaryDiffEq")
jl.include(str(Path(__file__).with_name("descent.jl")))
network, _ = cr.examples.three_backends().to_julia()


def limited_step(logits, direction):
    """No step moves the shares further than the thesis allows."""

    def excess(part):
        return np.linalg.norm(softmax(logits + part * direction) - softmax(logits)) - LONGEST_MOVE

    return logits + direction * (1 if excess(1) <= 0 else brentq(excess, 0, 1))


logits, shares, p95s = np.array([2.0, 0, 0]), [], []
for step in range(40):
    rate, prices = 15 if step < 14 else 22.5, np.array([3, 2, 1] if step < 27 else [1, 2, 3])
    cost, p95, slopes = jl.cost_gradient(network, rate, logits, prices, LIMIT)
    shares.append(softmax(logits))
    p95s.append(p95)
    if step in (0, 13, 26, 39):
        split = " ".join(f"{share:.0%}" for share in shares[-1])
        print(f"step {step}: shares {split}, cost {cost:.2f}, p95 {p95:.3f} s")
    logits = limited_step(logits, -STEP_SIZE * np.asarray(slopes))

with style():
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6))
    left.plot(shares, label=["b1", "b2", "b3"])
    left.set(title="Shares", xlabel="step", ylim=(0, 1))
    left.legend()
    right.plot(p95s, color=COLORS["model"])
    right.axhline(LIMIT, color=COLORS["limit"], linestyle="--", label="limit")
    right.set(title="p95", xlabel="step", ylabel="seconds")
    right.legend()
    figure.savefig("descent.png")
