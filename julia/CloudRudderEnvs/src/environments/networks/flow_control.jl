# What the agents of `FlowScheduling` see and choose, and what a person sees.
#
# Three numbers in -1..1 set the thresholds. On a logarithmic scale, the first is from 100 B to 10 MB,
# and each other from 1 to 1000 times the one before. Each of the oldest long flows has three choices:
# a queue from the last upwards, a rate limit, and a spine from its own onwards.

const LEAST_THRESHOLD, THRESHOLD_DECADES = 100, (5, 3, 3)
const SIZE_BINS, FLOW_FEATURES, LONG_FEATURES = 14, 4, 8

function thresholds_of(values)
    decades = ntuple(k -> THRESHOLD_DECADES[k] * (values[k] + 1) / 2, QUEUES - 1)
    return LEAST_THRESHOLD .* exp10.(cumsum(decades))
end

"The nearest that can be set."
function values_of(thresholds)
    before = Float64(LEAST_THRESHOLD)
    values = zeros(QUEUES - 1)
    for k in eachindex(values)
        decades = clamp(log10(thresholds[k] / before), 0, THRESHOLD_DECADES[k])
        values[k], before = 2decades / THRESHOLD_DECADES[k] - 1, before * exp10(decades)
    end
    return values
end

slot_options(env::FlowScheduling) = [QUEUES, length(RATE_LIMITS), env.fabric.spines]

function action_space(env::FlowScheduling)
    numbers, choices = Box(-1, 1, QUEUES - 1), MultiDiscrete(repeat(slot_options(env), LONG_SLOTS))
    return !env.steers_long_flows ?
        numbers :
        env.sets_thresholds ? Mixed(choices, numbers) : choices
end

short_width(env::FlowScheduling) = env.sets_thresholds *
    (env.sees_histogram ? SIZE_BINS : FINISHED * FLOW_FEATURES)
slot_width(env::FlowScheduling) = LONG_FEATURES + env.fabric.spines

function observation_space(env::FlowScheduling)
    env.has_features && return feature_space(env)
    long_width = LONG_SLOTS * slot_width(env) + FINISHED_LONG * FLOW_FEATURES
    return Box(0, 1, short_width(env) + env.steers_long_flows * long_width)
end

"The oldest first. Only the queues of `:feedback` leave any to be steered."
function long_flows(state::FlowState, env::FlowScheduling)
    is_long(flow) = env.discipline == :feedback &&
        (flow.is_steered || flow.sent >= last(state.thresholds))
    return filter(is_long, state.flows)
end

function allow!(out, state::FlowState, env::FlowScheduling)
    env.steers_long_flows || return
    taken, before = length(long_flows(state, env)), 0
    for slot in 1:LONG_SLOTS, count in slot_options(env)
        out[before + 1], before = true, before + count
        out[(before - count + 2):before] .= slot <= taken
    end
end

function step!(state::FlowState, env::FlowScheduling, action, random::Stream)
    (; fabric), orders = env, Order[]
    values, choices = action isa NamedTuple ? (action.values, action.choices) : (action, action)
    for (slot, flow) in enumerate(first(long_flows(state, env), env.steers_long_flows * LONG_SLOTS))
        queue, limit, turn = ntuple(k -> Int(choices[3slot - 3 + k]), 3)
        spine = mod1(flow.spine + turn - 1, fabric.spines)
        push!(orders, Order(flow, QUEUES + 1 - queue, RATE_LIMITS[limit] * fabric.rate, spine))
    end
    thresholds = env.sets_thresholds ? thresholds_of(values) : state.thresholds
    return run_period!(state, env, thresholds, orders, random)
end

"How many of `flows` use each link."
function link_users(env::FlowScheduling, flows::Vector{Flow})
    users = zeros(Int, link_count(env.fabric))
    foreach(flow -> foreach(link -> users[link] += 1, flow.links), flows)
    users[end] = 0
    return users
end

"The other long flows on the fuller link of the path `turn` spines further on."
function rivals(users::Vector{Int}, env::FlowScheduling, flow::Flow, turn::Int)
    _, _, up, down = route(
        env.fabric,
        flow.source,
        flow.target,
        mod1(flow.spine + turn, env.fabric.spines),
    )
    return max(max(users[up], users[down]) - (turn == 0), 0)
end

size_scale(bytes::Float64) = log10(bytes + 1) / 10

function note_finished!(out, before::Int, latest::Vector{Finished}, (; hosts)::Fabric)
    for (k, one) in enumerate(Iterators.reverse(latest))
        features = (
            one.source / hosts,
            one.target / hosts,
            size_scale(one.size),
            log10(1.0e6one.seconds + 1) / 9,
        )
        foreach(j -> out[before + (k - 1) * FLOW_FEATURES + j] = features[j], 1:FLOW_FEATURES)
    end
end

function observe!(out, state::FlowState, env::FlowScheduling)
    env.has_features && return observe_features!(out, state, env)
    (; fabric), before = env, short_width(env)
    fill!(out, 0)
    if env.sets_thresholds && env.sees_histogram
        for (; size) in state.finished
            out[clamp(floor(Int, 2log10(size)) - 3, 1, SIZE_BINS)] += inv(length(state.finished))
        end
    elseif env.sets_thresholds
        note_finished!(out, 0, state.finished, fabric)
    end
    if env.steers_long_flows
        long = long_flows(state, env)
        users = link_users(env, long)
        for (slot, flow) in enumerate(first(long, LONG_SLOTS))
            own, hosts = before + (slot - 1) * slot_width(env),
                (flow.source, flow.target) ./ fabric.hosts
            crowds = ((users[flow.links[1]], users[flow.links[2]]) .- 1) ./ 10
            features = (
                1.0,
                hosts...,
                size_scale(flow.sent),
                flow.rate / fabric.rate,
                flow.queue / QUEUES,
                crowds...,
            )
            foreach(k -> out[own + k] = features[k], 1:LONG_FEATURES)
            present = rivals(users, env, flow, 0)
            out[own + LONG_FEATURES + 1] = present / 20
            for turn in 1:(fabric.spines - 1)
                out[own + LONG_FEATURES + 1 + turn] = 0.5 +
                    (rivals(users, env, flow, turn) - present) / 8
            end
        end
        note_finished!(out, before + LONG_SLOTS * slot_width(env), state.finished_long, fabric)
    end
    clamp!(out, 0, 1)
    return
end

function draw!(picture::Picture, state::FlowState, env::FlowScheduling)
    (; hosts, racks, spines), used = env.fabric, zeros(link_count(env.fabric), QUEUES)
    for flow in state.flows, link in flow.links
        used[link, max(flow.queue, 1)] += flow.rate / state.links.capacities[link]
    end
    across(number, count) = 0.05 + 0.9(number - 0.5) / count
    for rack in 1:racks, spine in 1:spines
        is_full = sum(view(used, 2hosts + (rack - 1) * spines + spine, :)) > 0.99
        line!(picture, across(rack, racks), 0.6, across(spine, spines), 0.8, is_full ? RED : GREY)
    end
    foreach(spine -> box!(picture, across(spine, spines) - 0.02, 0.8, 0.04, 0.04, INK), 1:spines)
    foreach(
        rack -> box!(picture, across(rack, racks) - 0.42 / racks, 0.56, 0.84 / racks, 0.04, INK),
        1:racks,
    )
    for host in 1:hosts
        left, tops = across(host, hosts) - 0.35 / hosts, 0.4cumsum(used[host, :])
        box!(picture, left, 0.13, 0.7 / hosts, 0.4, PALE)
        for queue in QUEUES:-1:1
            tops[queue] > 0 && box!(picture, left, 0.13, 0.7 / hosts, tops[queue], colour_of(queue))
        end
    end
    text!(picture, 0.5, 0.05, "what each host sends, with the first queue lowest; full uplinks red")
    slowdown = round(metrics(state, env).slowdown; digits = 2)
    text!(
        picture,
        0.5,
        0.93,
        "$(round(state.now; digits = 2)) s: $(length(state.flows)) flows, mean slowdown $slowdown",
    )
end
