# After AuTO. A flow starts in the first of four queues, and drops one whenever its sent bytes reach
# a threshold. Past the last it is long. A step is a period, and its action takes effect after a delay.
#
#     slowdown = completion time / (size / a host's rate)
#     reward = -1 - Σ ∫ (a host's rate - the flow's) / size dt / the flows expected in a period
#
# So the mean reward is minus the mean slowdown, and starving a flow does not hide it. The 1 stands
# for the flows' own sending, whose sum would only add noise.

"Sizes are spread evenly between neighbouring `bytes`."
Base.@kwdef struct FlowSizes
    bytes::Vector{Float64}
    cdf::Vector{Float64}
    mean::Float64 = first(bytes) * first(cdf) +
        sum(diff(cdf) .* (bytes[2:end] + bytes[1:(end - 1)])) / 2
end

# Julia ships this function in its own libm, and has no name for it.
normal_cdf(x) = ccall((:erfc, Base.Math.libm), Float64, (Float64,), -x / √2) / 2

"`FlowSizes(\"web-search\")` or `FlowSizes(\"data-mining\")`."
function FlowSizes(name::String)
    mixture = DEFAULTS["flow_sizes"][name]
    bytes = collect(logrange(mixture["least"], mixture["most"], mixture["points"]))
    cdf = sum(mixture["parts"]) do part
        own = normal_cdf.(log.(bytes / part["median"]) / part["deviation"])
        return part["share"] * own / last(own)
    end
    return FlowSizes(; bytes, cdf = cdf / last(cdf))
end

function size_at((; bytes, cdf)::FlowSizes, share::Float64)
    k = searchsortedfirst(cdf, share)
    k == 1 && return max(first(bytes), 1.0)
    return max(bytes[k] - (bytes[k] - bytes[k - 1]) * (cdf[k] - share) / (cdf[k] - cdf[k - 1]), 1.0)
end

const QUEUES, LONG_SLOTS, FINISHED_LONG, FINISHED, RATE_LIMITS = 4,
    11,
    10,
    100,
    (Inf, 0.5, 0.25, 0.1)
const Thresholds = NTuple{QUEUES - 1, Float64}

"""
The `workloads` take turns, each for a `spell`. The `discipline` queues flows by the bytes sent
(`:feedback`) or by their `:size`; or has them share (`:fair`); or serves the least `:remaining` first,
which `:central` does for flows older than the delay. `thresholds` hold where no action sets them.
"""
Base.@kwdef struct FlowScheduling <: Environment
    fabric::Fabric = Fabric()
    workloads::Vector{FlowSizes} = [FlowSizes("web-search")]
    spell::Float64 = 10
    load::Float64 = 0.6
    period::Float64 = 0.1
    delay::Float64 = 0.01
    discipline::Symbol = :feedback
    thresholds::Vector{Float64} = [1.0e4, 1.0e5, 1.0e6]
    sets_thresholds::Bool = true
    steers_long_flows::Bool = true
    sees_histogram::Bool = true
    has_features::Bool = false
    objective::Symbol = :slowdown
    horizon::Int = 50
end

struct Order
    flow::Flow
    queue::Int
    limit::Float64
    spine::Int
end

struct Decision
    due::Float64
    thresholds::Thresholds
    orders::Vector{Order}
end

struct Finished
    source::Int
    target::Int
    size::Float64
    seconds::Float64
end

mutable struct FlowState
    const links::Links
    const flows::Vector{Flow} # the oldest first
    const decisions::Vector{Decision}
    const finished::Vector{Finished} # the latest, in both
    const finished_long::Vector{Finished}
    thresholds::Thresholds
    now::Float64
    periods::Int
    next_arrival::Float64
    arrived::Int
    short_flows::Int
    slowdown::Float64 # totals, with the flows under way as far as they are
    seconds::Float64
    short_seconds::Float64
    waiting::Float64    # the part of the objective that is not the flows' own sending
    throughput::Float64 # the sum over the flows that ended in this period
    last_throughput::Float64
end

const SHORT_BYTES = 1.0e5

function start(env::FlowScheduling, random::Stream)
    lists = (Flow[], Decision[], Finished[], Finished[])
    state = FlowState(
        Links(env.fabric),
        lists...,
        Thresholds(env.thresholds),
        ntuple(Returns(0), 11)...,
    )
    redraw_luck!(state, env, random)
    return state
end

turn_at(env::FlowScheduling, time::Float64) = floor(Int, time / env.spell + 1.0e-9)
workload_of(env::FlowScheduling, turn::Int) = mod(turn, length(env.workloads)) + 1

function arrival_rate(env::FlowScheduling, turn::Int)
    return env.load *
        env.fabric.hosts *
        env.fabric.rate /
        env.workloads[workload_of(env, turn)].mean
end

function redraw_luck!(state::FlowState, env::FlowScheduling, random)
    time, turn, due = state.now, turn_at(env, state.now), randexp(random)
    while length(env.workloads) > 1 &&
            (expected = arrival_rate(env, turn) * ((turn + 1) * env.spell - time)) < due
        due, time, turn = due - expected, (turn + 1) * env.spell, turn + 1
    end
    state.next_arrival = time + due / arrival_rate(env, turn)
end

function arrive!(state::FlowState, env::FlowScheduling, random::Stream)
    (; hosts, spines), workload = env.fabric, workload_of(env, turn_at(env, state.now))
    source, other, spine = between!(random, 1, hosts),
        between!(random, 1, hosts - 1),
        between!(random, 1, spines)
    target, size = other + (other >= source), size_at(env.workloads[workload], uniform!(random))
    links = route(env.fabric, source, target, spine)
    push!(
        state.flows,
        Flow(source, target, size, state.now, spine, links, 0, size, 1, Inf, 0, false),
    )
    classify!(last(state.flows), state, env)
    state.arrived += 1
    state.short_flows += size < SHORT_BYTES
    redraw_luck!(state, env, random)
end

@inline function classify!(flow::Flow, (; thresholds, now)::FlowState, env::FlowScheduling)
    flow.is_steered && return
    flow.queue = if env.discipline == :feedback
        passed = count(<=(flow.sent), thresholds)
        flow.mark = passed < length(thresholds) ? min(thresholds[passed + 1], flow.size) : flow.size
        passed + 1
    elseif env.discipline == :size
        count(<(flow.size), thresholds) + 1
    else
        Int(
            env.discipline == :fair ||
                (env.discipline == :central && now < flow.arrival + env.delay),
        )
    end
    return
end

function remember!(latest::Vector{Finished}, most::Int, one::Finished)
    length(push!(latest, one)) > most && popfirst!(latest)
end

function reach_mark!(state::FlowState, env::FlowScheduling, place::Int)
    flow = state.flows[place]
    (flow.sent = flow.mark) < flow.size && return classify!(flow, state, env)
    seconds = max(state.now - flow.arrival, flow.size / env.fabric.rate)
    record = Finished(flow.source, flow.target, flow.size, seconds)
    remember!(state.finished, FINISHED, record)
    flow.size > last(state.thresholds) && remember!(state.finished_long, FINISHED_LONG, record)
    state.throughput += flow.size / seconds
    deleteat!(state.flows, place)
    return
end

function carry_out!(state::FlowState, env::FlowScheduling, decision::Decision)
    state.thresholds = decision.thresholds
    for (; flow, queue, limit, spine) in decision.orders
        flow.queue, flow.limit, flow.mark, flow.is_steered = queue, limit, flow.size, true
        flow.spine, flow.links = spine, route(env.fabric, flow.source, flow.target, spine)
    end
    foreach(flow -> classify!(flow, state, env), state.flows)
end

function pass_time!(state::FlowState, env::FlowScheduling, seconds::Float64)
    (; rate), is_by_time = env.fabric, env.objective == :completion
    urgency, waiting, short = 0.0, 0.0, 0
    for flow in state.flows
        sent = flow.sent + flow.rate * seconds
        flow.sent = ifelse(sent < flow.mark, sent, flow.mark)
        weight, short = inv(flow.size), short + (flow.size < SHORT_BYTES)
        urgency, waiting = urgency + weight,
            waiting + (rate - flow.rate) * ifelse(is_by_time, inv(rate), weight)
    end
    state.slowdown += seconds * urgency * rate
    state.waiting += seconds * waiting
    state.seconds += seconds * length(state.flows)
    state.short_seconds += seconds * short
    return
end

"When the controller's word reaches the oldest flow that has not had it."
function next_word(state::FlowState, env::FlowScheduling)
    place = env.discipline == :central ? findfirst(flow -> flow.queue > 0, state.flows) : nothing
    return isnothing(place) ? Inf : state.flows[place].arrival + env.delay
end

function run_until!(state::FlowState, env::FlowScheduling, finish::Float64, random::Stream)
    (; flows, decisions) = state
    while true
        allocate!(state.links, flows)
        soonest, place = Inf, 0
        for (k, flow) in enumerate(flows)
            seconds = (flow.mark - flow.sent) / flow.rate
            seconds < soonest && ((soonest, place) = (seconds, k))
        end
        due = isempty(decisions) ? Inf : first(decisions).due
        other = min(state.next_arrival, due, next_word(state, env), finish)
        is_mark = soonest <= other - state.now
        pass_time!(state, env, is_mark ? soonest : other - state.now)
        state.now = is_mark ? min(state.now + soonest, other) : other
        if is_mark
            reach_mark!(state, env, place)
        elseif other == due
            carry_out!(state, env, popfirst!(decisions))
        elseif other == state.next_arrival
            arrive!(state, env, random)
        elseif other == finish
            return
        else
            foreach(flow -> classify!(flow, state, env), flows)
        end
    end
end

function run_period!(
    state::FlowState,
    env::FlowScheduling,
    thresholds::Thresholds,
    orders::Vector{Order},
    random::Stream,
)
    (; waiting), turn = state, turn_at(env, state.now)
    push!(state.decisions, Decision(state.now + env.delay, thresholds, orders))
    state.last_throughput, state.throughput = state.throughput, 0
    run_until!(state, env, (state.periods += 1) * env.period, random)
    sending = env.objective == :slowdown ?
        1.0 :
        env.workloads[workload_of(env, turn)].mean / env.fabric.rate
    env.objective == :throughput ||
        return -sending - (state.waiting - waiting) / (env.period * arrival_rate(env, turn))
    return state.last_throughput > 0 ? state.throughput / state.last_throughput : 1.0
end

costs(state::FlowState, ::FlowScheduling) = (; state.short_seconds)

function metrics(state::FlowState, ::FlowScheduling)
    return (;
        slowdown = state.slowdown / max(state.arrived, 1),
        completion_time = state.seconds / max(state.arrived, 1),
        short_time = state.short_seconds / max(state.short_flows, 1),
        flows = state.arrived,
        unfinished = length(state.flows),
    )
end

function details((; flows, thresholds, links)::FlowState, ::FlowScheduling)
    return (;
        thresholds = collect(thresholds),
        links.capacities,
        links = Int[flow.links[k] for k in 1:4, flow in flows],
        queues = Int[flow.queue for flow in flows],
        rates = Float64[flow.rate for flow in flows],
        limits = Float64[flow.limit for flow in flows],
        sizes = Float64[flow.size for flow in flows],
        sent = Float64[flow.sent for flow in flows],
    )
end
