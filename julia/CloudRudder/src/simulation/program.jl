# A network laid out as flat tables, which all runs share and none changes. The larger structs
# are `mutable` only to be passed by reference: copying them would crowd the event loop's registers.

"A time to draw. Its samples are scaled to its mean, so that both fidelities see one load."
struct Sampler
    time::Coxian
    sorted::Memory{Float64}
    count::Float64 # of those, here because an event waits for every load on its way
    scale::Float64
end

function Sampler(time::Coxian)
    total = sum(time.samples)
    total > 0 || return Sampler(time, Memory{Float64}(), 0.0, 1.0)
    count = length(time.samples)
    scale, sorted = mean_time(time) * count / total, Memory{Float64}(undef, count)
    sorted .= scale .* view(time.samples, ranking(time.samples))
    return Sampler(time, sorted, count, scale)
end

"A step, or the end of an endpoint. A stage's samplers, by replica, or its sites are `first:last`."
struct Instruction
    kind::StepKind
    first::Int
    last::Int
    at_once::Int
end

"A branch, or a source of requests. The branches come first, in the order of their numbers."
@kwdef mutable struct Site
    const route::Int = 0 # 0 for a wait
    const service::Int = 0
    const start::Int = 0 # the route's first instruction
    const position::Int  # among the branches of its endpoint
    const delay::Int = 0
    const counts::Vector{Float64}
    const fixed_count::Int # -1 if it varies
    const links::Matrix{Int}
    const ledgers::Vector{Int} = Int[] # by calling replica
    const connections::Vector{Int}
    const dependency::Int = 0
    const policy::CallPolicy
end

"""
    Simulator(network, replay = Replay())

A network made ready for [`simulate`](@ref), to run it many times.
"""
mutable struct Simulator
    const network::Network
    const replay::Replay
    const samplers::Vector{Sampler} # the network's delays, then the work
    const code::Vector{Instruction}
    const sites::Vector{Site}
    const sources::Vector{Float64} # each one's part of all arrivals
    const ledger_accounts::Int
    const is_guarded::Bool # whether anything can hold up, stall or fail a call
end

"An instruction at which a visit ends, whatever its endpoint."
finish(simulator::Simulator) = length(simulator.code)

function Simulator(network::Network, replay::Replay = Replay())
    has_dynamics(network) &&
        throw(ArgumentError("terms and corrections act in the fluid model only"))
    samplers, code, starts = Sampler[], Instruction[], Int[]
    known = IdDict{Coxian, Sampler}() # replicas often share their samples
    add_sampler!(time) = push!(samplers, get!(() -> Sampler(time), known, time))
    foreach(add_sampler!, network.delays)
    for route in network.routes
        push!(starts, length(code) + 1)
        for (; kind, work, branches, at_once) in route.steps
            range = kind == COMPUTE ?
                (length(samplers) + 1, length(samplers) + length(work)) :
                (first(branches).number, last(branches).number)
            push!(code, Instruction(kind, range[1], range[2], at_once))
            foreach(add_sampler!, work)
        end
        push!(code, Instruction(FINISH, 0, 0, 0))
    end

    sites, book = Site[], LedgerBook(network, Dict{Int, Int}(), 0)
    for route in network.routes
        before = length(sites)
        for step in route.steps, branch in step.branches
            push!(sites, Site(book, starts, branch, branch.number - before, route.replicas))
        end
    end
    shares = Float64[]
    for source in [network.entries; network.background]
        outside = Branch(; callee = source.route, source.policy)
        push!(sites, Site(book, starts, outside, 0, 0:0))
        push!(shares, source.share)
    end
    is_guarded = network.is_confined ||
        !isempty(network.semaphores) ||
        any(site -> isfinite(site.policy.timeout), sites) ||
        any(one -> one.kind == PARALLEL && one.at_once < typemax(Int), code)
    return Simulator(network, replay, samplers, code, sites, shares, book.accounts, is_guarded)
end

"Hands out a ledger for each service, or for each pair of a service and a calling replica."
mutable struct LedgerBook
    const network::Network
    const ledgers::Dict{Int, Int}
    accounts::Int
end

function Site(book::LedgerBook, starts, branch::Branch, position::Int, callers::UnitRange{Int})
    (; network), (; callee, delay, counts, links, connections, dependency, policy) = book, branch
    fixed_count = last(counts) == 1 ? length(counts) - 1 : -1
    common = (; position, counts, fixed_count, links, connections, policy)
    callee == 0 && return Site(; delay, dependency, common...)
    service, ledgers = network.routes[callee].service, Int[]
    for caller in callers
        key = service + length(network.services) * caller * network.balancers[service].per_caller
        if !haskey(book.ledgers, key)
            book.ledgers[key] = book.accounts
            book.accounts += 2length(network.services[service])
        end
        push!(ledgers, book.ledgers[key])
    end
    route, start = callee, starts[callee]
    return Site(; route, service, start, ledgers, common...)
end
