# The call tree with names resolved to indices, and all that no setting changes worked out once.

@enum StepKind COMPUTE SEQUENTIAL PARALLEL ASYNC FINISH

"One call of a step. It goes to `callee`, or waits for `delay` if that is 0."
@kwdef struct Branch
    number::Int = 0 # counts through the whole network
    callee::Int = 0
    delay::Int = 0
    counts::Vector{Float64} = [0.0, 1.0]
    rounds::Vector{Float64} = counts      # likewise, of the calls that follow one another
    links::Matrix{Int} = zeros(Int, 0, 0) # [called replica, calling replica] into `delays`, or 0
    connections::Vector{Int} = [0]        # by calling replica, into `semaphores`, or 0
    dependency::Int = 0                   # likewise
    policy::CallPolicy = CallPolicy()
end

mean_count(counts::Vector{Float64}) = sum((i - 1) * p for (i, p) in enumerate(counts))
mean_count(branch::Branch) = mean_count(branch.counts)
chance_of_any(branch::Branch) = 1 - first(branch.counts)

struct Step
    kind::StepKind
    work::Vector{Coxian}     # by replica
    branches::Vector{Branch} # exactly one if SEQUENTIAL
    at_once::Int
end

"Slots at a place: a replica's workers, its connections to one peer, or a dependency's own."
struct Semaphore
    name::String
    slots::Slots
    replica::Int # 0 for a dependency
end

"A machine whose cores these replicas share."
struct Node
    cores::Float64
    replicas::Vector{Int}
end

"An endpoint. Tables by endpoint and replica hold its `i`-th replica at `offset + i`."
struct Route
    service::Int
    replicas::UnitRange{Int}
    offset::Int
    steps::Vector{Step}
end

"External requests to a route, per request to the entries."
struct Source
    route::Int
    share::Float64
    policy::CallPolicy
end

"What a network was made from. `origin` is the model that Python handed over, if it did."
struct Description
    services::Vector{Service}
    arrivals::Vector{Arrival}
    links::Vector{Link}
    dependencies::NamedSlots
    nodes::Vector{Pair{String, Float64}}
    origin::String
end

"""
    Network(services, arrivals; links = [], dependencies = [], nodes = [])

An application, ready to evaluate. Vectors by replica follow the order of `network.replicas`,
and entries are numbered in the order of the arrivals that are not background. `dependencies` are
pairs of a peer and the [`Slots`](@ref) that all of its callers share, and `nodes` of a name and cores.
`network.description` has all five arguments, and [`changed`](@ref) makes a copy with others.
"""
mutable struct Network
    const description::Description
    const replicas::Vector{Replica}
    const services::Vector{UnitRange{Int}}
    const service_names::Vector{String}
    const balancers::Vector{Balancer}
    const routes::Vector{Route}
    const branch_count::Int
    const callees_first::Vector{Int}
    const delays::Vector{Coxian}
    const entries::Vector{Source}
    const background::Vector{Source}
    const rate::Float64
    const visits::Vector{Float64} # by route, per request
    const demand::Vector{
        Float64,
    } # by replica: work per request if it had all of its service's traffic
    const semaphores::Vector{Semaphore} # each replica's workers and connections, then dependencies
    const workers::Vector{Int} # by replica, into `semaphores`, or 0
    const nodes::Vector{Node}
    const is_confined::Bool # whether a node or a limit can keep a replica from its cores
    const extensions::Extensions
    const correction::Union{Correction, Nothing}
end

function Network(services, arrivals; links = [], dependencies = [], nodes = [])
    cores = Pair{String, Float64}[name => count for (name, count) in nodes]
    return Network(Description(services, arrivals, links, named_slots(dependencies), cores, ""))
end

function Network(description::Description)
    (; services, arrivals, links, dependencies, nodes) = description
    replicas, ranges, balancers = Replica[], UnitRange{Int}[], Balancer[]
    for service in services
        isempty(service.replicas) && throw(ArgumentError("$(service.name) has no replica"))
        push!(ranges, length(replicas) .+ (1:length(service.replicas)))
        append!(replicas, service.replicas)
        push!(balancers, service.balancer)
    end
    names = Names(services, links)
    workers = add_semaphores!(names, services, dependencies)
    routes, offset = Route[], 0
    for (number, service) in enumerate(services), endpoint in service.endpoints
        any(step -> step isa Compute, endpoint.steps) ||
            throw(ArgumentError("an endpoint of $(service.name) has no Compute step"))
        steps = [resolve(step, service, names) for step in endpoint.steps]
        push!(routes, Route(number, ranges[number], offset, steps))
        offset += length(service.replicas)
    end

    rate = sum(arrival.background ? 0.0 : arrival.rate for arrival in arrivals; init = 0.0)
    rate > 0 || throw(ArgumentError("at least one arrival must be an entry with a positive rate"))
    entries, background = Source[], Source[]
    for arrival in arrivals
        route = route_index(names, arrival.service, arrival.endpoint)
        source = Source(route, arrival.rate / rate, arrival.policy)
        push!(arrival.background ? background : entries, source)
    end
    order = callees_first(routes)
    visits = count_visits(routes, order, [entries; background])
    demand = sum_demand(routes, visits, length(replicas))
    return Network(
        description,
        replicas,
        ranges,
        [service.name for service in services],
        balancers,
        routes,
        names.branch_count[],
        order,
        names.delays,
        entries,
        background,
        rate,
        visits,
        demand,
        names.semaphores,
        workers,
        resolve_nodes(replicas, nodes),
        any(replica -> isfinite(replica.cpu_limit) || !isempty(replica.node), replicas),
        Extensions(length(replicas), length(services)),
        nothing,
    )
end

function Base.show(io::IO, network::Network)
    counts = (
        "$name x$(length(own))"
        for (name, own) in zip(network.service_names, network.services)
    )
    print(io, "Network(", join(counts, ", "), "; ", network.rate, " requests a second)")
end

"The requests that a replica's service gets for one request to the entries."
function service_visits(network::Network, replica::Int)
    total = 0.0
    for (route, visits) in zip(network.routes, network.visits)
        replica in route.replicas && (total += visits)
    end
    return total
end

table_length(network::Network) = last(network.routes).offset + length(last(network.routes).replicas)

struct Names
    services::Dict{String, Service}
    routes::Dict{Tuple{String, String}, Int}
    links::Dict{Tuple{String, String}, Int}
    delays::Vector{Coxian}
    branch_count::Base.RefValue{Int}
    semaphores::Vector{Semaphore}
    connections::Dict{NTuple{3, String}, Int} # by service, replica and peer
    dependencies::Dict{String, Int}
end

function Names(services::Vector{Service}, links::Vector{Link})
    endpoints = [(s.name, endpoint.name) for s in services for endpoint in s.endpoints]
    known = Set(replica.name for service in services for replica in service.replicas)
    union!(known, service.name for service in services)
    for link in links, name in (link.from, link.to)
        name in known || throw(ArgumentError("a link names $name: no such service or replica"))
    end
    return Names(
        Dict(service.name => service for service in services),
        Dict(key => i for (i, key) in enumerate(endpoints)),
        Dict((link.from, link.to) => i for (i, link) in enumerate(links)),
        [link.delay for link in links],
        Ref(0),
        Semaphore[],
        Dict{NTuple{3, String}, Int}(),
        Dict{String, Int}(),
    )
end

"Returns the position of each replica's workers."
function add_semaphores!(names::Names, services::Vector{Service}, dependencies::NamedSlots)
    workers = Int[]
    function add!(name::String, slots::Slots, replica::Int)
        isinf(slots.size) && return 0
        return length(push!(names.semaphores, Semaphore(name, slots, replica)))
    end
    for service in services, replica in service.replicas
        push!(workers, add!(replica.name, replica.workers, length(workers) + 1))
        for (peer, slots) in replica.connections
            position = add!("$(replica.name):$peer", slots, length(workers))
            names.connections[(service.name, replica.name, peer)] = position
        end
    end
    for (peer, slots) in dependencies
        names.dependencies[peer] = add!(peer, slots, 0)
    end
    return workers
end

function resolve_nodes(replicas::Vector{Replica}, nodes)
    for (; node) in replicas
        isempty(node) ||
            any(pair -> first(pair) == node, nodes) ||
            throw(ArgumentError("there is no node \"$node\""))
    end
    return Node[Node(cores, findall(one -> one.node == name, replicas)) for (name, cores) in nodes]
end

function route_index(names::Names, service::String, endpoint::String)
    return get(names.routes, (service, endpoint)) do
        throw(ArgumentError("there is no service \"$service\" with an endpoint \"$endpoint\""))
    end
end

function link_index(names::Names, caller::Service, from::Replica, callee::Service, to::Replica)
    for target in (to.name, callee.name), origin in (from.name, caller.name)
        haskey(names.links, (origin, target)) && return names.links[(origin, target)]
    end
    return 0
end

function resolve(step::Compute, service::Service, ::Names)
    work = step.work
    work isa Coxian && return Step(COMPUTE, fill(work, length(service.replicas)), Branch[], 1)
    for replica in service.replicas
        haskey(work, replica.name) || throw(ArgumentError("no work is given for $(replica.name)"))
    end
    return Step(COMPUTE, [work[replica.name] for replica in service.replicas], Branch[], 1)
end

resolve(step::Union{Call, Wait}, service, names) = call_step(SEQUENTIAL, [step], 1, service, names)
resolve(step::Async, service, names) = call_step(ASYNC, step.calls, typemax(Int), service, names)
function resolve(step::Parallel, service, names)
    return call_step(PARALLEL, step.calls, step.at_once, service, names)
end

function call_step(kind::StepKind, calls, at_once::Int, caller::Service, names::Names)
    isempty(calls) && throw(ArgumentError("a group of $(caller.name) has no calls"))
    branches = Branch[]
    for call in calls
        rounds = kind == PARALLEL ? rounds_of(call.counts, at_once) : call.counts
        push!(branches, Branch(call, rounds, caller, names))
    end
    return Step(kind, Coxian[], branches, at_once)
end

"The probabilities that a branch's calls take 0, 1, 2, ... rounds, if it makes any."
function rounds_of(counts::Vector{Float64}, at_once::Int)
    length(counts) - 1 > at_once && first(counts) < 1 || return [0.0, 1.0]
    rounds = zeros(1 + cld(length(counts) - 1, at_once))
    for n in 1:(length(counts) - 1)
        rounds[1 + cld(n, at_once)] += counts[n + 1] / (1 - first(counts))
    end
    return rounds
end

function Branch(call::Union{Call, Wait}, rounds::Vector{Float64}, caller::Service, names::Names)
    (; counts, policy), peer = call, call isa Call ? call.service : call.peer
    number = names.branch_count[] += 1
    connections = Int[
        get(names.connections, (caller.name, from.name, peer), 0)
        for from in caller.replicas
    ]
    if call isa Wait
        delay, dependency = length(push!(names.delays, call.delay)),
            get(names.dependencies, peer, 0)
        return Branch(; number, delay, counts, rounds, connections, dependency, policy)
    end
    callee, service = route_index(names, peer, call.endpoint), names.services[peer]
    links = [
        link_index(names, caller, from, service, to)
        for to in service.replicas, from in caller.replicas
    ]
    return Branch(; number, callee, counts, rounds, links, connections, policy)
end

function callees_first(routes::Vector{Route})
    order, entered, done = Int[], falses(length(routes)), falses(length(routes))
    for route in eachindex(routes)
        place_after_callees!(order, entered, done, routes, route)
    end
    return order
end

function place_after_callees!(order, entered, done, routes, route::Int)::Nothing
    (route == 0 || done[route]) && return
    entered[route] && throw(ArgumentError("endpoints call each other in a circle"))
    entered[route] = true
    for step in routes[route].steps, branch in step.branches
        place_after_callees!(order, entered, done, routes, branch.callee)
    end
    done[route] = true
    push!(order, route)
    return
end

function count_visits(routes::Vector{Route}, order::Vector{Int}, sources::Vector{Source})
    visits = zeros(length(routes))
    for source in sources
        visits[source.route] += source.share
    end
    for route in Iterators.reverse(order), step in routes[route].steps, branch in step.branches
        branch.callee == 0 || (visits[branch.callee] += visits[route] * mean_count(branch))
    end
    return visits
end

function sum_demand(routes::Vector{Route}, visits::Vector{Float64}, replica_count::Int)
    demand = zeros(replica_count)
    for (route, visit) in zip(routes, visits), step in route.steps
        for (replica, work) in zip(route.replicas, step.work)
            demand[replica] += visit * mean_time(work)
        end
    end
    return demand
end
