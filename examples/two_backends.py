"""The thesis's offline problem: a costly local backend, a cheap remote one, and a limit on p95.

Run: python examples/two_backends.py    It writes two_backends.png.
"""

import matplotlib.pyplot as plt
import numpy as np

import cloudrudder as cr
from cloudrudder.plots import COLORS, style

PRICES, LIMIT = {"b1": 3, "b2": 1}, 0.55
# At the thesis's 14 requests a second this model never reaches the limit. At 20 it binds.
RATE = 20

model = cr.examples.two_backends().replace(rate=RATE)
plan = cr.optimize(model, slo=f"p95={LIMIT}s", cost=PRICES)
sweep = model.sweep(weights={"b1": np.linspace(0, 0.8, 81)}, cost=PRICES)
share = plan.weights["backend"]["b1"]
print(f"b1 gets {share:.1%}: cost {plan.cost:.2f}, p95 {plan.latency.p95 * 1e3:.0f} ms")

with style():
    figure, (cost, p95) = plt.subplots(1, 2, figsize=(9, 3.6))
    cost.plot(sweep["weight.b1"], sweep["cost"])
    cost.plot(0.6, plan.today_cost, "s", color=COLORS["today"], label="today")
    cost.plot(share, plan.cost, "o", color=COLORS["recommended"], label="recommended")
    cost.set(title="Cost", xlabel="share of b1", ylabel="price x requests in flight", ylim=0)
    cost.legend()
    p95.plot(sweep["weight.b1"], sweep["p95"])
    p95.axhline(LIMIT, color=COLORS["limit"], linestyle="--", label="limit")
    p95.plot(0.6, plan.today.latency.p95, "s", color=COLORS["today"])
    p95.plot(share, plan.latency.p95, "o", color=COLORS["recommended"])
    p95.set(title=f"p95 at {RATE} requests a second", xlabel="share of b1", ylabel="seconds")
    p95.legend()
    figure.savefig("two_backends.png")
