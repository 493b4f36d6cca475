"""One frontend and two backends, in each of three simulators.

Each function simulates about this many requests, and gives their number and their mean latency.
"""

import cloudrudder as cr

RATE, CORES = 25.0, 4
WORK = {"frontend": 0.04, "b1": 0.18, "b2": 0.15}
SHARES = {"b1": 0.6, "b2": 0.4}


def our_model(discipline: str) -> cr.Model:
    queue = {"cores": CORES, "discipline": discipline}
    backend = {
        "replicas": {name: {"weight": share} for name, share in SHARES.items()},
        "steps": [{"by_replica": {name: WORK[name] for name in SHARES}}],
    }
    frontend = {"rate": RATE, "steps": [WORK["frontend"], {"call": "backend"}]}
    return cr.Model.from_dict(
        {"services": {"frontend": queue | frontend, "backend": queue | backend}}
    )


def run_ciw(requests: int, seed: int) -> tuple[float, float]:
    """First come first served."""
    import ciw

    ciw.seed(seed)
    network = ciw.create_network(
        arrival_distributions=[ciw.dists.Exponential(RATE), None, None],
        service_distributions=[ciw.dists.Exponential(1 / work) for work in WORK.values()],
        routing=[[0.0, *SHARES.values()], [0.0] * 3, [0.0] * 3],
        number_of_servers=[CORES] * 3,
    )
    simulation = ciw.Simulation(network)
    simulation.simulate_until_max_customers(requests)
    done = [one.data_records for one in simulation.nodes[-1].all_individuals]
    return len(done), sum(stays[-1].exit_date - stays[0].arrival_date for stays in done) / len(done)


def run_line(discipline: str, requests: int, seed: int) -> tuple[float, float]:
    import line_solver as line

    model = line.Network("two backends")
    source, sink = line.Source(model, "source"), line.Sink(model, "sink")
    queues = {
        name: line.Queue(model, name, line.SchedStrategy[discipline.upper()]) for name in WORK
    }
    jobs = line.OpenClass(model, "requests")
    source.set_arrival(jobs, line.Exp(RATE))
    for name, queue in queues.items():
        queue.set_service(jobs, line.Exp(1 / WORK[name]))
        queue.set_number_of_servers(CORES)
    routing = model.init_routing_matrix()
    routing.set(jobs, jobs, source, queues["frontend"], 1.0)
    for name, share in SHARES.items():
        routing.set(jobs, jobs, queues["frontend"], queues[name], share)
        routing.set(jobs, jobs, queues[name], sink, 1.0)
    model.link(routing)
    # Its budget is completed services, of which a request has two.
    table = line.SolverLDES(
        model, seed=seed + 1, samples=2 * requests, verbose=False
    ).get_avg_table()
    return requests, float(table["QLen"].sum()) / RATE
