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
    Call(service; endpoint = "", count = 1)

A call to a service. `count` is how many are made one after another, or a vector of the
probabilities of 0, 1, 2, ... calls.
"""
struct Call
    service::String
    endpoint::String
    counts::Vector{Float64}
end

Call(service; endpoint = "", count = 1) = Call(service, endpoint, count_probabilities(count))

"""
    Wait(delay; count = 1)

A call to something outside the model, whose `delay` does not depend on the load.
"""
struct Wait
    delay::Coxian
    counts::Vector{Float64}
end

Wait(delay; count = 1) = Wait(delay, count_probabilities(count))

count_probabilities(count::Integer) = push!(zeros(count), 1.0)
function count_probabilities(probabilities::AbstractVector)
    all(>=(0), probabilities) && sum(probabilities) ≈ 1 ||
        throw(ArgumentError("the probabilities of a count must sum to 1"))
    return Vector{Float64}(probabilities)
end

"""
    Parallel(calls...)

Calls made at once. The fluid model counts all for the load and the slowest for the latency.
"""
struct Parallel
    calls::Vector{Union{Call, Wait}}
end

"""
    Async(calls...)

Calls that the caller does not wait for. They add load and no latency.
"""
struct Async
    calls::Vector{Union{Call, Wait}}
end

Parallel(calls::Union{Call, Wait}...) = Parallel(collect(Union{Call, Wait}, calls))
Async(calls::Union{Call, Wait}...) = Async(collect(Union{Call, Wait}, calls))

"""
    Endpoint(name, steps)

What a service does for one kind of request. At least one step is a `Compute`.
"""
struct Endpoint
    name::String
    steps::Vector{Union{Compute, Call, Wait, Parallel, Async}}
end

"""
    Replica(name; cores = 1, smoothing, weight = 1, speed = 1)

One processor-sharing queue. `cores` may be fractional, or `Inf` for no queueing.
"""
struct Replica
    name::String
    cores::Float64
    smoothing::Float64
    weight::Float64
    speed::Float64
end

function Replica(name; cores = 1, smoothing = poisson_smoothing(cores), weight = 1, speed = 1)
    return Replica(name, cores, smoothing, weight, speed)
end

"""
    Service(name, replicas, endpoints)
    Service(name, replicas, steps...)

Replicas behind one weighted random balancer. The second form has one endpoint, named `""`.
"""
struct Service
    name::String
    replicas::Vector{Replica}
    endpoints::Vector{Endpoint}
end

function Service(name, replicas, steps::Union{Compute, Call, Wait, Parallel, Async}...)
    return Service(name, replicas, [Endpoint("", collect(steps))])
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
    Arrival(service, rate; endpoint = "", background = false)

Poisson requests from outside. Background requests add load, but are left out of the latency and
of the total rate.
"""
struct Arrival
    service::String
    endpoint::String
    rate::Float64
    background::Bool
end

function Arrival(service, rate; endpoint = "", background = false)
    return Arrival(service, endpoint, rate, background)
end
