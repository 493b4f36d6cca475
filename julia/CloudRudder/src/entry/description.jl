# The TOML text in which Python hands over a call tree. Cores, weights and the like come with each
# call instead, so replicas are names only.

const Table = Dict{String, Any}

# Whether TOML narrows an array's element type depends on its content and on Julia's version.
function listed(::Type{T}, list)::Vector{T} where {T}
    list isa Vector{T} && return list
    return list isa Vector{Union{}} ? T[] : Vector{T}(list::Vector{Any})
end

tables(list) = listed(Table, list)
floats(list) = listed(Float64, list)

read_time(table) = Coxian(floats((table::Table)["rates"]), floats(table["advance"]))

function read_call(table::Table)
    counts = floats(table["counts"])
    haskey(table, "delay") && return Wait(read_time(table["delay"]), counts)
    return Call(table["service"], table["endpoint"], counts)
end

function read_step(table::Table)
    if haskey(table, "work")
        work = Dict{String, Coxian}()
        for (name, time) in table["work"]::Table
            work[name] = read_time(time)
        end
        return Compute(work)
    end
    calls = Union{Call, Wait}[read_call(call) for call in tables(table["calls"])]
    mode = table["mode"]::String
    return mode == "parallel" ? Parallel(calls) : mode == "async" ? Async(calls) : only(calls)
end

function read_endpoint(table::Table)
    endpoint = Endpoint(table["name"]::String, [])
    foreach(step -> push!(endpoint.steps, read_step(step)), tables(table["steps"]))
    return endpoint
end

function read_service(table::Table)
    replicas = Replica[
        Replica(name, 1.0, 1.0, 1.0, 1.0)
        for name in listed(String, table["replicas"])
    ]
    return Service(table["name"]::String, replicas, map(read_endpoint, tables(table["endpoints"])))
end

read_link(table::Table) = Link(table["from"], table["to"], read_time(table["delay"]))

function read_arrival(table::Table)
    return Arrival(table["service"], table["endpoint"], table["rate"], table["background"])
end

function create_network(_, text)
    description = TOML.parse(String(copy(text)))
    services = map(read_service, tables(description["services"]))
    arrivals = map(read_arrival, tables(description["arrivals"]))
    links = Link[read_link(link) for link in tables(description["links"])]
    return keep(Network(services, arrivals; links))
end
