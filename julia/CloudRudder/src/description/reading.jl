# A network from TOML tables, as Python and `writing.jl` give them. A time is its position in a list,
# so that one used in many places is read once. Model files hold these tables, so keys must stay.

const Table = Dict{String, Any}

# Whether TOML narrows an array's element type depends on its content and on Julia's version.
function listed(::Type{T}, list)::Vector{T} where {T}
    list isa Vector{T} && return list
    return list isa Vector{Union{}} ? T[] : Vector{T}(list::Vector{Any})
end

tables(list) = listed(Table, list)
floats(list) = list isa Vector{Int} ? Vector{Float64}(list) : listed(Float64, list)
number(value) = value isa Int ? Float64(value) : value::Float64

const DISCIPLINE_NAMES = ["ps", "fcfs", "sjf", "srpt"]
const RULE_NAMES = [
    "random",
    "round-robin",
    "least-request",
    "shortest-queue",
    "power-of-d",
    "idle-queue",
]
const VARIANT_NAMES = ["F", "NN", "F+NN", "F+NN_mean", "F+NN_W"]

function read_enum(::Type{E}, names::Vector{String}, name::String) where {E}
    position = findfirst(==(name), names)
    isnothing(position) && throw(ArgumentError("\"$name\" is none of $(join(names, ", "))"))
    return E(position - 1)
end

function read_time(table::Table, samples::Vector{Float64})
    own = samples[(table["first"]::Int):(table["last"]::Int)]
    return Coxian(floats(table["rates"]), floats(table["advance"]), own)
end

function read_policy(holder::Table)
    haskey(holder, "policy") || return CallPolicy()
    own = holder["policy"]::Table
    times = (number(own["timeout"]), own["attempts"]::Int, number(own["pause"]))
    return CallPolicy(times..., own["cancels"]::Bool, own["optional"]::Bool)
end

read_slots(table::Table) = Slots(number(table["size"]), number(table["queue"]))

function read_named_slots(holder::Table, key::String)
    named = NamedSlots()
    for one in tables(get(holder, key, Table[]))
        push!(named, one["peer"]::String => read_slots(one))
    end
    return named
end

function read_call(table::Table, times)
    counts, policy, peer = floats(table["counts"]), read_policy(table), table["peer"]::String
    haskey(table, "delay") && return Wait(times[table["delay"]::Int], peer, counts, policy)
    return Call(peer, table["endpoint"]::String, counts, policy)
end

function read_step(table::Table, times)
    if haskey(table, "work")
        work = Dict{String, Coxian}()
        for (name, time) in table["work"]::Table
            work[name] = times[time::Int]
        end
        return Compute(work)
    end
    calls = Union{Call, Wait}[read_call(call, times) for call in tables(table["calls"])]
    mode = table["mode"]::String
    mode == "parallel" && return Parallel(calls, get(table, "at_once", typemax(Int))::Int)
    return mode == "async" ? Async(calls) : only(calls)
end

function read_endpoint(table::Table, times)
    endpoint = Endpoint(table["name"]::String, [])
    foreach(step -> push!(endpoint.steps, read_step(step, times)), tables(table["steps"]))
    return endpoint
end

function read_balancer(table::Table)
    rule = read_enum(Rule, RULE_NAMES, table["rule"]::String)
    between_pools = read_enum(Rule, RULE_NAMES, table["between_pools"]::String)
    pools = listed(Int, table["pools"])
    return Balancer(rule, table["choices"]::Int, table["per_caller"]::Bool, pools, between_pools)
end

function read_replica(table::Table)
    return Replica(
        table["name"]::String;
        cores = number(get(table, "cores", 1.0)),
        smoothing = number(get(table, "smoothing", 1.0)),
        weight = number(get(table, "weight", 1.0)),
        speed = number(get(table, "speed", 1.0)),
        discipline = read_enum(Discipline, DISCIPLINE_NAMES, table["discipline"]::String),
        workers = haskey(table, "workers") ? read_slots(table["workers"]::Table) : Slots(Inf),
        connections = read_named_slots(table, "connections"),
        cpu_limit = number(get(table, "cpu_limit", Inf)),
        cpu_request = number(get(table, "cpu_request", 1.0)),
        node = get(table, "node", "")::String,
    )
end

function read_service(table::Table, times)
    replicas, endpoints = Replica[], Endpoint[]
    foreach(one -> push!(replicas, read_replica(one)), tables(table["replicas"]))
    foreach(one -> push!(endpoints, read_endpoint(one, times)), tables(table["endpoints"]))
    return Service(
        table["name"]::String,
        replicas,
        endpoints,
        read_balancer(table["balancer"]::Table),
    )
end

read_link(table::Table, times) = Link(table["from"], table["to"], times[table["delay"]::Int])

function read_arrival(table::Table)
    place = (table["peer"]::String, table["endpoint"]::String)
    return Arrival(place..., number(table["rate"]), table["background"]::Bool, read_policy(table))
end

function read_network(description::Table, samples::Vector{Float64})
    times, services, arrivals, links = Coxian[], Service[], Arrival[], Link[]
    foreach(one -> push!(times, read_time(one, samples)), tables(description["times"]))
    foreach(one -> push!(services, read_service(one, times)), tables(description["services"]))
    foreach(one -> push!(arrivals, read_arrival(one)), tables(description["arrivals"]))
    foreach(one -> push!(links, read_link(one, times)), tables(description["links"]))
    dependencies, nodes = read_named_slots(description, "dependencies"), Pair{String, Float64}[]
    for one in tables(get(description, "nodes", Table[]))
        push!(nodes, one["name"]::String => number(one["cores"]))
    end
    origin = get(description, "origin", "")::String
    return Network(Description(services, arrivals, links, dependencies, nodes, origin))
end
