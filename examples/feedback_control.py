"""A feedback controller, trained through the model as the thesis's last chapter proposes.

Every half second a network sees the requests in flight and sets the weights. It is not told when a
backend slows down. Each stretch goes on from the last one's end, so the gradient of the cost flows
back through all of the earlier decisions.

Run: python examples/feedback_control.py
It writes feedback_control.png, and prints:

    mean cost with fixed weights: 16.4
    mean cost with feedback: 10.0
"""

import matplotlib.pyplot as plt
import torch

import cloudrudder as cr
from cloudrudder.plots import style

PRICES, PERIOD, STEPS = {"b1": 3, "b2": 2, "b3": 1}, 0.5, 12
model = cr.learning.TorchModel(cr.examples.three_backends())
torch.manual_seed(0)


def incidents(count):
    """The rate; and by step and backend the speed, of which one falls to a fifth at some time."""
    is_hit = torch.randint(3, (count, 1, 1)) == torch.arange(3)
    has_begun = torch.arange(STEPS)[:, None] >= torch.randint(STEPS // 2, (count, 1, 1))
    return 15 + 15 * torch.rand(count, 1), torch.where(is_hit & has_begun, 0.2, 1.0)


def run(controller, rates, speeds):
    """By incident and step, the cost and the shares."""
    state, seen, costs, shares = "empty", torch.zeros(len(rates), 3), [], []
    for step in range(STEPS):
        shares.append(controller(seen.log1p()).softmax(-1))
        speed = {name: speeds[:, step, k, None] for k, name in enumerate(PRICES)}
        weights = {"backend": shares[-1][:, None]}
        path = model.trajectory(
            [0, PERIOD], rates, weights, speed=speed, start=state, tolerance=1e-2
        )
        state, seen = path.end, torch.stack([path.in_flight[name][:, -1] for name in PRICES], -1)
        costs.append(seen @ torch.tensor([*PRICES.values()], dtype=seen.dtype))
    return torch.stack(costs, 1), torch.stack(shares, 1)


def trained(controller, parameters, rate):
    optimiser = torch.optim.Adam(parameters, rate)
    for _ in range(30):
        optimiser.zero_grad()
        costs, shares = run(controller, *incidents(16))
        swings = shares.diff(dim=1).square().sum(-1)  # unpunished, it learns to oscillate
        (costs.mean() + 30 * swings.mean()).backward()
        optimiser.step()
    return controller


network = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3))
levels = torch.zeros(3, requires_grad=True)
controllers = {
    "fixed weights": trained(lambda seen: levels.expand_as(seen), [levels], 0.1),
    "feedback": trained(network, network.parameters(), 0.05),
}
with torch.no_grad():
    unseen = incidents(200)
    for name, controller in controllers.items():
        print(f"mean cost with {name}: {run(controller, *unseen)[0].mean():.1f}")
    speeds = torch.ones(1, STEPS, 3)
    speeds[:, 4:, 2] = 0.2
    courses = {name: run(one, torch.tensor([[24.0]]), speeds) for name, one in controllers.items()}

with style():
    figure, (cost, split) = plt.subplots(1, 2, figsize=(9, 3.6))
    times = PERIOD * torch.arange(STEPS)
    for name, (costs, _) in courses.items():
        cost.plot(times + PERIOD, costs[0], label=name)
    split.step(times, courses["feedback"][1][0], where="post", label=list(PRICES))
    for axes, title in (
        (cost, "Cost, as b3 slows down at 2 s"),
        (split, "The controller's shares"),
    ):
        axes.axvline(4 * PERIOD, color="grey", linestyle=":")
        axes.set(title=title, xlabel="seconds")
        axes.legend()
    figure.savefig("feedback_control.png")
