# An application as people describe it. An endpoint is a sequence of steps: computing on its own
# replica, or calling other services. `Network` resolves the names.

"""
    Compute(work)
    Compute("replica" => work, ...)

A stage that needs `work` seconds of one core, the same on every replica or given for each.
"""
struct Compute
    work::Union{Coxian, Dict{String, Coxian}}
end

Compute(first::Pair, rest::Pair...) = Compute(Dict{String, Coxian}(first, rest...))

"""
    Call(service; endpoint = "", count = 1, policy = CallPolicy())

A call to a service. `count` is how many are made one after another, or a vector of the
probabilities of 0, 1, 2, ... calls.
"""
struct Call
    service::String
    endpoint::String
    counts::Vector{Float64}
    policy::CallPolicy
end

function Call(service; endpoint = "", count = 1, policy = CallPolicy())
    return Call(service, endpoint, count_probabilities(count), policy)
end

"""
    Wait(delay; count = 1, peer = "", policy = CallPolicy())

A call to a dependency outside the model. Its `delay` does not depend on the load, but it may have
to wait for a connection to `peer`, or for one of that peer's own slots.
"""
struct Wait
    delay::Coxian
    peer::String
    counts::Vector{Float64}
    policy::CallPolicy
end

function Wait(delay; count = 1, peer = "", policy = CallPolicy())
    return Wait(delay, peer, count_probabilities(count), policy)
end

count_probabilities(count::Integer) = push!(zeros(count), 1.0)
function count_probabilities(probabilities::AbstractVector)
    all(>=(0), probabilities) && sum(probabilities) ≈ 1 ||
        throw(ArgumentError("the probabilities of a count must sum to 1"))
    return Vector{Float64}(probabilities)
end

"""
    Parallel(calls...; at_once = typemax(Int))

Calls made together, with at most `at_once` of them under way. The fluid model counts all for the
load and the slowest for the latency.
"""
struct Parallel
    calls::Vector{Union{Call, Wait}}
    at_once::Int
end

"""
    Async(calls...)

Calls that the caller does not wait for. They add load and no latency.
"""
struct Async
    calls::Vector{Union{Call, Wait}}
end

function Parallel(calls::Union{Call, Wait}...; at_once = typemax(Int))
    at_once >= 1 || throw(ArgumentError("at_once must be at least 1"))
    return Parallel(collect(Union{Call, Wait}, calls), at_once)
end

Async(calls::Union{Call, Wait}...) = Async(collect(Union{Call, Wait}, calls))

"""
    Endpoint(name, steps)

What a service does for one kind of request. At least one step is a `Compute`.
"""
struct Endpoint
    name::String
    steps::Vector{Union{Compute, Call, Wait, Parallel, Async}}
end

@enum Discipline SHARING FCFS SJF SRPT

"""
    Replica(name; cores = 1, smoothing, weight = 1, speed = 1, discipline = SHARING,
        workers = Inf, connections = [], cpu_limit = Inf, cpu_request = 1, node = "")

One queue. `cores` may be fractional, or `Inf` for a pure delay. The simulator also knows the
disciplines `FCFS`, `SJF` and `SRPT`; the fluid model takes them all as processor sharing.

`workers` are [`Slots`](@ref) that a request holds while it is inside, its calls included.
`connections` are pairs of a peer and the slots that calls to it hold. In each 100 ms the replica
stalls once it has used `cpu_limit` cores' worth. On a full `node`, it gets a part of the cores in
proportion to its `cpu_request`.
"""
struct Replica
    name::String
    cores::Float64
    smoothing::Float64
    weight::Float64
    speed::Float64
    discipline::Discipline
    workers::Slots
    connections::NamedSlots
    cpu_limit::Float64
    cpu_request::Float64
    node::String
end

function Replica(
    name;
    cores = 1,
    smoothing = poisson_smoothing(cores),
    weight = 1,
    speed = 1,
    discipline = SHARING,
    workers = Inf,
    connections = NamedSlots(),
    cpu_limit = Inf,
    cpu_request = 1,
    node = "",
)
    limits = (workers, named_slots(connections), cpu_limit, cpu_request, node)
    return Replica(name, cores, smoothing, weight, speed, discipline, limits...)
end

@enum Rule RANDOM ROUND_ROBIN LEAST_REQUEST SHORTEST_QUEUE POWER_OF_D IDLE_QUEUE

"""
    Balancer(rule = RANDOM; choices = 2, per_caller = false, pools = [], between_pools = RANDOM)

How the simulator chooses a replica. The fluid model takes the weights as the shares.

| Rule | Chooses |
|:--|:--|
| `RANDOM` | by weight |
| `ROUND_ROBIN` | in turns, spread evenly by weight |
| `LEAST_REQUEST` | as Envoy: the less busy of two if weights are equal, else in turns by weight / (requests + 1) |
| `SHORTEST_QUEUE` | the fewest requests for its weight |
| `POWER_OF_D` | the least busy of `choices`, drawn by weight |
| `IDLE_QUEUE` | by weight among those with a free core, if there are any |

With `per_caller`, each calling replica balances by itself and sees only its own requests. `pools`
numbers each replica's pool from 1; then `between_pools` chooses the pool, and `rule` within it.
"""
struct Balancer
    rule::Rule
    choices::Int
    per_caller::Bool
    pools::Vector{Int}
    between_pools::Rule
end

function Balancer(
    rule = RANDOM;
    choices = 2,
    per_caller = false,
    pools = Int[],
    between_pools = RANDOM,
)
    between_pools in (RANDOM, ROUND_ROBIN) ||
        throw(ArgumentError("pools are chosen by RANDOM or ROUND_ROBIN"))
    return Balancer(rule, choices, per_caller, pools, between_pools)
end

"""
    Service(name, replicas, endpoints; balancer = Balancer())
    Service(name, replicas, steps...; balancer = Balancer())

Replicas behind one balancer. The second form has one endpoint, named `""`.
"""
struct Service
    name::String
    replicas::Vector{Replica}
    endpoints::Vector{Endpoint}
    balancer::Balancer
end

function Service(name, replicas, endpoints::AbstractVector; balancer = Balancer())
    (; pools) = balancer
    isempty(pools) ||
        length(pools) == length(replicas) && all(in(eachindex(pools)), pools) ||
        throw(ArgumentError("the balancer of $name must number every replica's pool from 1"))
    return Service(name, replicas, endpoints, balancer)
end

function Service(name, replicas, steps::Union{Compute, Call, Wait, Parallel, Async}...; options...)
    return Service(name, replicas, [Endpoint("", collect(steps))]; options...)
end

"""
    Link(from, to, delay)

The one-way network delay of calls between two services or replicas. A link that names the
called replica wins over one that names its service; after that, likewise for the caller.
"""
struct Link
    from::String
    to::String
    delay::Coxian
end

"""
    Arrival(service, rate; endpoint = "", background = false, policy = CallPolicy())

Poisson requests from outside. Background requests add load, but are left out of the latency and
of the total rate. `policy` is that of their clients.
"""
struct Arrival
    service::String
    endpoint::String
    rate::Float64
    background::Bool
    policy::CallPolicy
end

function Arrival(service, rate; endpoint = "", background = false, policy = CallPolicy())
    return Arrival(service, endpoint, rate, background, policy)
end
