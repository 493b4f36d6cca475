# Compile every entry point into the package image, so that a run compiles nothing. Reading a
# description dispatches at run time, which only running one discovers.

const SAMPLE_DESCRIPTION = """
links = [{ from = "a1", to = "b", delay = 1 }]
arrivals = [{ peer = "a", endpoint = "", rate = 1.0, background = false }]
dependencies = [{ peer = "d", size = 1.0, queue = inf }]
nodes = [{ name = "n", cores = 2.0 }]
times = [
    { rates = [1.0e3, 2e3], advance = [0.5], first = 1, last = 0 },
    { rates = [10.0], advance = [], first = 1, last = 1 },
]

[[services]]
name = "a"

[[services.replicas]]
name = "a1"
discipline = "ps"
node = "n"
workers = { size = 2.0, queue = inf }
connections = [{ peer = "b", size = 2.0, queue = inf }]

[services.balancer]
rule = "random"
choices = 2
per_caller = false
pools = [
    1,
]
between_pools = "random"

[[services.endpoints]]
name = ""

[[services.endpoints.steps]]
[services.endpoints.steps.work]
a1 = 2

[[services.endpoints.steps]]
mode = "sequential"
calls = [{ peer = "b", endpoint = "", counts = [0.0, 1.0] }]

[[services.endpoints.steps]]
mode = "sequential"
calls = [{ counts = [1.0], delay = 1, peer = "d" }]

[[services.endpoints.steps]]
mode = "parallel"

[[services.endpoints.steps.calls]]
peer = "b"
endpoint = ""
counts = [0.0, 1.0]
policy = { timeout = 1.0, attempts = 2, pause = 0.0, cancels = false, optional = true }

[[services.endpoints.steps]]
mode = "async"
calls = [{ counts = [1.0], delay = 1, peer = "d" }]

[[services]]
name = "b"
replicas = [{ name = "b1", discipline = "ps" }]
balancer = { rule = "random", choices = 2, per_caller = false, pools = [], between_pools = "random" }
endpoints = [{ name = "", steps = [{ work = { b1 = 2 } }] }]
"""

function run_sample(text::String)
    network = create_network(0, Vector{UInt8}(text), [0.1])
    session = create_simulator(network, Int[], Int[], Float64[], Int[], Float64[])
    none, plan = Float64[], [0, Inf, Inf, 0, 0, 0]
    outputs = (zeros(2), zeros(2), zeros(Int, 2), zeros(UInt8, 2), zeros(100))
    runs = start_runs(session, ones(18), [0, 1], plan, none, none, none, outputs...)
    finished(runs)
    hpa, rates = Float64[50, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0], ones(20)
    scaling = replay_deployment(0, ones(9), hpa, rates, zeros(Int, 20), rates, zeros(3), zeros(2))
    pods, stretches = ([1, 1], [1.0], [scaling]), Float64[1, 0, 2, 1, 0, 1, 0, 2, 1, 1]
    windows = start_stretches(
        session,
        ones(9),
        [Inf],
        pods...,
        stretches,
        rates,
        none,
        none,
        zeros(6),
    )
    finished(windows)
    release(0, [network, session, runs, scaling, windows])
end

if Base.generating_output()
    precompile_entries(@__MODULE__, [SIGNATURES; FURTHER_SIGNATURES])
    run_sample(SAMPLE_DESCRIPTION)
    run_sample(replace(SAMPLE_DESCRIPTION, r"links = .*" => "links = []"))
    # A task's body is dispatched at run time too.
    cores_likelihood(Occupancy([0.0, 0.5, 0.7], [1.0, 2.0, 1.2]), [1, 1, 1], [1.0, 2.0])
    self_check(0)
end
