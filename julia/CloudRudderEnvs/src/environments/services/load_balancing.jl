# One service's load balancer, in CloudRudder's event simulator.
#
# The cost is Σ priceᵣ × requests present at replica r, as in chapter 8 of A. Heimerson, "Learning to
# Control the Cloud" (2023). A step sets the weights for one window, or dispatches one call:
#
#     by window:  reward = -mean cost - penalty × max(0, ln(latency figure / limit))
#     by call:    reward = -∫ cost dt × usual calls a second - penalty × requests late or dropped
#
# Without a penalty, the mean reward of either is minus the mean cost.

function testbed_network(testbed)
    time(mean) = Queueing.erlang(testbed["phases"], mean)
    front, backs = testbed["frontend"], testbed["backends"]
    before, after = (Queueing.Compute(time(work)) for work in front["work"])
    entry = [Queueing.Replica("frontend"; cores = front["cores"])]
    backends = [
        Queueing.Replica(b["name"]; cores = b["cores"], weight = b["weight"])
        for b in backs
    ]
    work = Queueing.Compute((b["name"] => time(b["work"]) for b in backs)...)
    services = [
        Queueing.Service("frontend", entry, before, Queueing.Call("backend"), after),
        Queueing.Service("backend", backends, work),
    ]
    links = [Queueing.Link("frontend", b["name"], time(b["delay"])) for b in backs]
    return Queueing.Network(services, [Queueing.Arrival("frontend", testbed["rate"])]; links)
end

const TESTBED = Queueing.Simulator(testbed_network(DEFAULTS["testbed"]))

"The first service with several replicas."
first_with_choice(network) = something(findfirst(own -> length(own) > 1, network.services), 1)

function calls_to(service::Int, (; routes, visits)::Queueing.Network)
    return sum(visits[[route.service == service for route in routes]])
end

"""
By default the testbed's three backends, with their prices, their limit and a moving load. Another
`simulator` has prices of 1, no limit and a steady load.

`setting` is a packed `CloudRudder.Setting`. A weight is for a pool: `pools` has the pool of each of
the service's replicas, and `parts` its share of that. The limit is for the quantile `level` of the
latency, or with level 0 for its mean. Every `spell` seconds the rate is drawn anew, from
`lightest` to `heaviest` times the setting's.
"""
Base.@kwdef struct LoadBalancing <: Environment
    simulator::Queueing.Simulator = TESTBED
    service::Int = first_with_choice(simulator.network)
    setting::Vector{Float64} = Queueing.pack(Queueing.Setting(simulator.network))
    pools::Vector{Int} = 1:length(simulator.network.services[service])
    parts::Vector{Float64} = [1 / count(==(pool), pools) for pool in pools]
    labels::Vector{String} = [
        simulator.network.replicas[replica].name
        for replica in simulator.network.services[service]
    ]
    prices::Vector{Float64} = simulator === TESTBED ?
        [0; [one["price"] for one in DEFAULTS["testbed"]["backends"]]] :
        ones(length(simulator.network.replicas))
    calls_per_request::Float64 = calls_to(service, simulator.network)
    gaps::Vector{Float64} = Float64[]
    by_call::Bool = false
    window::Float64 = 60
    limit::Float64 = simulator === TESTBED ? DEFAULTS["testbed"]["p95_limit"] : Inf
    level::Float64 = 0.95
    penalty::Float64 = 20
    lightest::Float64 = simulator === TESTBED ? 0.7 : 1
    heaviest::Float64 = simulator === TESTBED ? 1.5 : 1
    spell::Float64 = 600
    most_open::Int = 1000
    keeps_traces::Bool = false
    has_features::Bool = false
    horizon::Int = by_call ? 5000 : 40
end

mutable struct Balanced
    const run::Queueing.Run
    const loads::Stream
    const counts::LatencyCounts
    const latencies::Vector{Float64} # not yet in `counts`
    const traces::Vector{Float64}
    const shares::Vector{Float64}
    const spent::Vector{NTuple{2, Float64}} # by pool, up to the last window's end
    const seen::Vector{Float32}
    const capacities::Vector{Float64} # over their mean, and only for the features
    now::Float64
    load::Float64
    next_spell::Float64
    priced::Float64 # `priced_seconds` as of now
    cost_seconds::Float64
    answered::Int
    summed_latency::Float64
    late::Int
    dropped::Int # at the door, or by failing
    failed::Int
    windows_over::Int
end

touch!(::Footprint, ::Queueing.Simulator) = nothing # all copies share it

function list_touched!(footprint::Footprint, state::Balanced, env::LoadBalancing)
    env.by_call || return # a window's work is worth its misses
    (; run) = state
    touch!(footprint, state)
    touch!(footprint, state.latencies, 0)
    touch!(footprint, run)
    touch_fields!(footprint, run)
    for station in run.stations
        foreach(part -> touch!(footprint, part), (station, station.goals, station.waiting))
        touch!(footprint, station.speeds, 1)
    end
end

ended(state::Balanced) = state.answered + state.failed
arrived(state::Balanced) = state.run.requests + state.dropped - state.failed

replicas(env::LoadBalancing) = env.simulator.network.services[env.service]
pool_count(env::LoadBalancing) = maximum(env.pools)
usual_rate(env::LoadBalancing) = first(env.setting)
unpacked(env::LoadBalancing) = Queueing.unpack_setting(env.simulator.network, env.setting)

const MOST_SEEN = 10

action_space(env::LoadBalancing) = env.by_call ?
    Discrete(length(env.pools)) :
    Box(-1, 1, pool_count(env))

function observation_space(env::LoadBalancing)
    env.has_features && return feature_space(env)
    env.by_call && return Box(0, env.most_open, length(env.pools))
    high = [repeat([1, 1, env.most_open]; inner = pool_count(env)); MOST_SEEN; MOST_SEEN]
    return Box(zero(high), high)
end

function own_shares(env::LoadBalancing)
    shares = zeros(pool_count(env))
    for (pool, weight) in zip(env.pools, view(unpacked(env).weights, replicas(env)))
        shares[pool] += weight
    end
    return shares
end

function start(env::LoadBalancing, random::Stream)
    traffic, pools = Queueing.Traffic(; env.gaps), env.by_call ? 0 : pool_count(env)
    run = Queueing.open_run(env.simulator, unpacked(env), traffic, bits!(random) % Int)
    shares = env.by_call ? Float64[] : own_shares(env)
    logs = (LatencyCounts(), Float64[], Float64[])
    spent, seen = fill((0.0, 0.0), pools), zeros(Float32, 3pools + 2)
    copyto!(seen, shares)
    state = Balanced(
        run,
        Stream(bits!(random)),
        logs...,
        shares,
        spent,
        seen,
        env.has_features ? relative_capacities(env) : Float64[],
        ntuple(_ -> 0, Val(11))...,
    )
    next_spell!(state, env)
    if env.by_call
        run.steered = env.service
        advance!(state, env, Inf)
    end
    return state
end

function next_spell!(state::Balanced, env::LoadBalancing)
    state.load = env.lightest + (env.heaviest - env.lightest) * uniform!(state.loads)
    state.next_spell += env.spell
    state.run.arrivals.rate = state.load * usual_rate(env)
end

function adapt!(state::Balanced, env::LoadBalancing)
    state.run.arrivals.rate = state.load * usual_rate(env)
    state.priced = priced_seconds(state, env)
end

# The work of the requests that are already there stays known.
function redraw_luck!(state::Balanced, ::LoadBalancing, random::Stream)
    (; run) = state
    state.loads.state, run.arrivals.stream.state = bits!(random), bits!(random)
    run.next_arrival = Queueing.next_arrival!(run.arrivals, state.now)
    foreach(visit -> visit.stream.state = bits!(random), run.visits)
end

"Simulate up to `time`, or until a call waits to be dispatched."
function advance!(state::Balanced, env::LoadBalancing, time::Float64)
    (; run) = state
    while run.asking == 0 && state.now < time
        stop = min(time, state.next_spell)
        state.now = Queueing.run_until!(run, ended(state) + env.most_open, stop)
        take_answers!(state, env)
        if run.asking == 0 && state.now < stop
            run.requests - ended(state) < env.most_open && continue
            Queueing.turn_away!(run)
            state.dropped += 1
        elseif run.asking == 0 && state.now == state.next_spell
            next_spell!(state, env)
        end
    end
end

@inline function take_answers!(state::Balanced, env::LoadBalancing)
    spans = state.run.spans::Vector{Float64}
    for row in 0:Queueing.LOG_WIDTH:(length(spans) - 1)
        answered, outcome, asked = spans[row + 8], spans[row + 9], spans[row + 10]
        isnan(asked) && continue
        if outcome != UInt8(Queueing.SERVED)
            state.failed += 1
            state.dropped += 1
            continue
        end
        latency = answered - asked
        state.answered += 1
        state.summed_latency += latency
        state.late += latency > env.limit
        push!(state.latencies, latency)
    end
    env.keeps_traces && append!(state.traces, spans)
    empty!(spans)
end

"Many at once, since the bins are out of the cache after a round of the batch."
count_latencies!(state::Balanced) = foreach(one -> note!(state.counts, one), state.latencies)

"∫ cost dt from the start, at today's prices."
function priced_seconds(state::Balanced, env::LoadBalancing)
    total = 0.0
    for (price, station) in zip(env.prices, state.run.stations)
        total += price * Queueing.present_seconds(station, state.now)
    end
    return total
end

"Advance, and give ∫ cost dt over that time."
@inline function cost_of_advancing!(state::Balanced, env::LoadBalancing, time::Float64)
    advance!(state, env, time)
    cost = -state.priced + (state.priced = priced_seconds(state, env))
    state.cost_seconds += cost
    return cost
end

function step!(state::Balanced, env::LoadBalancing, replica::Int, _)
    failed = state.late + state.dropped
    length(state.latencies) < 64 || (count_latencies!(state); empty!(state.latencies))
    Queueing.assign!(state.run, replica)
    cost = cost_of_advancing!(state, env, Inf) * usual_rate(env) * env.calls_per_request
    return -cost - env.penalty * (state.late + state.dropped - failed)
end

function step!(state::Balanced, env::LoadBalancing, levels::AbstractVector, _)
    state.shares .= all(==(-1), levels) ? 1 : levels .+ 1
    state.shares ./= sum(state.shares)
    setting = unpacked(env)
    setting.weights[replicas(env)] .= view(state.shares, env.pools) .* env.parts
    Queueing.reweigh!(state.run, env.service, setting)
    before, dropped = arrived(state), state.dropped
    cost = cost_of_advancing!(state, env, state.now + env.window) / env.window
    figure = take_latency_figure!(state, env, state.dropped - dropped)
    state.windows_over += figure > env.limit
    rate = (arrived(state) - before) / env.window
    summarise_window!(state, env, rate / env.simulator.network.rate, figure)
    return -cost - env.penalty * max(0, log(figure / env.limit))
end

"A dropped request counts as having taken the whole window, as does a window with no answer."
function take_latency_figure!(state::Balanced, env::LoadBalancing, dropped::Int)
    count_latencies!(state)
    latencies = append!(state.latencies, Iterators.repeated(env.window, dropped))
    figure = if isempty(latencies)
        state.run.requests > ended(state) ? env.window : 0.0
    elseif env.level == 0
        sum(latencies) / length(latencies)
    else
        partialsort!(latencies, ceil(Int, env.level * length(latencies)))
    end
    empty!(latencies)
    return figure
end

function summarise_window!(state::Balanced, env::LoadBalancing, load::Float64, figure::Float64)
    (; seen, spent), n = state, pool_count(env)
    for pool in 1:n
        present = busy = cores = 0.0
        for (own, station) in zip(env.pools, view(state.run.stations, replicas(env)))
            own == pool || continue
            present += Queueing.present_seconds(station, state.now)
            busy += Queueing.busy_seconds(station, state.now)
            cores += station.cores
        end
        mean_present, mean_busy = ((present, busy) .- spent[pool]) ./ env.window
        spent[pool] = (present, busy)
        seen[pool], seen[n + pool] = state.shares[pool], clamp(mean_busy / cores, 0, 1)
        seen[2n + pool] = clamp(mean_present, 0, env.most_open)
    end
    seen[end - 1] = min(load, MOST_SEEN)
    seen[end] = min(isfinite(env.limit) ? figure / env.limit : figure, MOST_SEEN)
end

function observe!(out, state::Balanced, env::LoadBalancing)
    env.has_features && return observe_features!(out, state, env)
    env.by_call || return copyto!(out, state.seen)
    ledger, active = Queueing.asking_ledger(state.run), state.run.ledgers.active
    for place in eachindex(out)
        out[place] = min(active[ledger + place], env.most_open)
    end
end

costs(state::Balanced, ::LoadBalancing) = (; state.late, state.dropped)

function metrics(state::Balanced, env::LoadBalancing)
    count_latencies!(state)
    empty!(state.latencies)
    (; answered, late, dropped) = state
    figures = (
        cost = state.cost_seconds / state.now,
        latency_mean = state.summed_latency / answered,
        latency_p95 = percentile(state.counts, 0.95),
        late = late / (answered + dropped),
        dropped = dropped / (answered + dropped),
    )
    return env.by_call ?
        figures :
        (; figures..., windows_over = state.windows_over * env.window / state.now)
end

"The time, and the visits that have finished since the last call."
function details(state::Balanced, ::LoadBalancing)
    traces = copy(state.traces)
    empty!(state.traces)
    return (; state.now, traces)
end

function draw!(picture::Picture, state::Balanced, env::LoadBalancing)
    present = [one.present for one in state.run.stations[replicas(env)]]
    captions = string.(present)
    if !env.by_call
        captions .*= [
            " at $(round(Int, 100share))%"
            for share in state.shares[env.pools] .* env.parts
        ]
    end
    bars!(picture, present ./ max(10, maximum(present)), env.labels, captions)
    text!(picture, 0.5, 0.95, "$(round(state.now; digits = 1)) s: requests present by replica")
end

"One of the simulator's rules, as a policy by call. Those that look at the load have even weights."
struct Balancing
    options::Queueing.Options
    credit::Vector{Float64}
end

"The shortest queue of so many that are drawn."
Base.@kwdef struct PowerOf
    choices::Int = 2
end

prepared(rule::PowerOf, env::LoadBalancing) = Balancing(env, Queueing.POWER_OF_D, rule.choices)

function Balancing(env::LoadBalancing, rule::Queueing.Rule, choices::Int = 2)
    (; weights, cores) = unpacked(env)
    is_blind = rule in (Queueing.RANDOM, Queueing.ROUND_ROBIN)
    own = is_blind ? weights[replicas(env)] : ones(length(env.pools))
    options = Queueing.Options(rule, choices, own, cores[replicas(env)], 0)
    return Balancing(options, zeros(env.simulator.ledger_accounts))
end

function (policy::Balancing)(state::Balanced, ::LoadBalancing, random::Stream)
    ledgers = Queueing.Ledgers(state.run.ledgers.active, policy.credit)
    return Queueing.choose!(random, policy.options, ledgers, Queueing.asking_ledger(state.run))
end

"The replica that would answer soonest, going by its queue, its cores and its mean work."
struct ShortestDelay
    seconds::Vector{Float64}
    cores::Vector{Float64}
end

function ShortestDelay(env::LoadBalancing)
    (; speed, cores), own = unpacked(env), replicas(env)
    return ShortestDelay(env.simulator.network.demand[own] ./ speed[own], cores[own])
end

function (policy::ShortestDelay)(state::Balanced, ::LoadBalancing, _)
    ledger, active = Queueing.asking_ledger(state.run), state.run.ledgers.active
    delay(place) = policy.seconds[place] *
        max(1, (active[ledger + place] + 1) / policy.cores[place])
    return argmin(delay, eachindex(policy.seconds))
end

function relative_capacities(env::LoadBalancing)
    (; seconds, cores) = ShortestDelay(env)
    capacities = min.(cores, env.most_open) ./ seconds
    return capacities * length(capacities) / sum(capacities)
end

"The least (calls + `offset`) / capacity^`exponent`. It keeps a call for a fast replica less than `ShortestDelay` does."
Base.@kwdef struct ScaledQueue
    exponent::Float64 = 0.5
    offset::Float64 = 1
    scales::Vector{Float64} = Float64[]
end

function prepared((; exponent, offset)::ScaledQueue, env::LoadBalancing)
    return ScaledQueue(exponent, offset, relative_capacities(env).^-exponent)
end

((; offset, scales)::ScaledQueue)(state::Balanced, ::LoadBalancing, _) = argmin(
    place -> (calls_at(state, place) + offset) * scales[place],
    eachindex(scales),
)

struct Steady
    action::Vector{Float64}
end

(policy::Steady)(_, _, _) = policy.action

function baselines(env::LoadBalancing)
    shares = own_shares(env)
    env.by_call || return (; steady = Steady(2shares ./ maximum(shares) .- 1))
    return (
        weighted_random = Balancing(env, Queueing.RANDOM),
        round_robin = Balancing(env, Queueing.ROUND_ROBIN),
        least_request = Balancing(env, Queueing.LEAST_REQUEST),
        shortest_queue = Balancing(env, Queueing.SHORTEST_QUEUE),
        power_of_2 = PowerOf(),
        idle_queue = Balancing(env, Queueing.IDLE_QUEUE),
        shortest_delay = ShortestDelay(env),
        scaled_queue = ScaledQueue(),
    )
end
