# After Pytheas: each view of a round goes to a CDN, and its quality is known once the round is over.
#
#     quality = mean[CDN, group] × min(1, capacity / views on that CDN) + noise
#     reward = the round's mean quality
#
# A viewer has a network, a city and a device. The first two make its group; the last does not matter.

"`capacity` is a share of the views. In each round a mean is drawn again with `shift_chance`."
Base.@kwdef struct SessionRouting <: Environment
    networks::Int = 8
    cities::Int = 5
    devices::Int = 3
    cdns::Int = 2
    views::Int = 100
    noise::Float64 = 0.1
    shift_chance::Float64 = 1 / 120
    capacity::Float64 = 1
    has_features::Bool = false
    horizon::Int = 1440
    popularity::Vector{Float64} = cumsum(inv.(1:(networks * cities))) # Zipf's, summed
end

struct Viewers
    groups::Vector{Int}
    devices::Vector{Int}
end

"`served`, `chosen` and `qualities` are of the round before."
mutable struct SessionState
    const means::Matrix{Float64}
    const ranked::Vector{Int} # the groups, the most popular first
    waiting::Viewers
    served::Viewers
    const chosen::Vector{Int}
    const qualities::Vector{Float64}
    const loads::Vector{Int}
    const histogram::Vector{Int}
    const records::Union{QualityRecords, Nothing} # for the features
    rounds::Int
    quality::Float64 # totals
    regret::Float64
end

const QUALITY_BINS, MOST_QUALITY = 2000, 100

group_count(env::SessionRouting) = env.networks * env.cities
action_space(env::SessionRouting) = MultiDiscrete(fill(env.cdns, env.views))
mean_quality(random::Stream) = 0.5 + 0.4uniform!(random)
crowding(env::SessionRouting, load::Int) = min(1.0, env.capacity * env.views / max(load, 1))

function observation_space(env::SessionRouting)
    env.has_features && return feature_space(env)
    highs = [env.networks, env.cities, env.devices, MOST_QUALITY]
    return Box(repeat([0, 0, 0, -MOST_QUALITY], env.views), repeat(highs, env.views))
end

function observe!(out, state::SessionState, env::SessionRouting)
    env.has_features && return observe_features!(out, state, env)
    (; waiting, qualities) = state
    for (view, group) in enumerate(waiting.groups)
        out[4view - 3], out[4view - 2] = divrem(group - 1, env.cities)
        out[4view - 1], out[4view] = waiting.devices[view] - 1, qualities[view]
    end
end

function start(env::SessionRouting, random::Stream)
    means = [mean_quality(random) for _ in 1:env.cdns, _ in 1:group_count(env)]
    waiting, served = (Viewers(ones(Int, env.views), ones(Int, env.views)) for _ in 1:2)
    lists = (ones(Int, env.views), zeros(env.views), zeros(Int, env.cdns), zeros(Int, QUALITY_BINS))
    state = SessionState(
        means,
        randperm(random, group_count(env)),
        waiting,
        served,
        lists...,
        env.has_features ? QualityRecords(env.cdns, group_count(env)) : nothing,
        0,
        0,
        0,
    )
    draw_viewers!(state, env, random)
    return state
end

function draw_viewers!((; waiting, ranked)::SessionState, env::SessionRouting, random::Stream)
    for view in 1:env.views
        rank = searchsortedfirst(env.popularity, uniform!(random) * last(env.popularity))
        waiting.groups[view], waiting.devices[view] = ranked[rank], between!(random, 1, env.devices)
    end
end

function step!(state::SessionState, env::SessionRouting, cdns, random::Stream)
    (; means, loads, qualities) = state
    fill!(loads, 0)
    foreach(cdn -> loads[cdn] += 1, copyto!(state.chosen, cdns))
    for (k, group) in enumerate(state.waiting.groups)
        expected = means[cdns[k], group] * crowding(env, loads[cdns[k]])
        qualities[k] = expected + env.noise * randn(random)
        state.regret += maximum(view(means, :, group)) - expected
        state.histogram[clamp(
            ceil(Int, (qualities[k] + 0.5) * QUALITY_BINS / 2),
            1,
            QUALITY_BINS,
        )] += 1
    end
    for k in eachindex(means)
        uniform!(random) < env.shift_chance && (means[k] = mean_quality(random))
    end
    state.waiting, state.served, state.rounds = state.served, state.waiting, state.rounds + 1
    state.quality += sum(qualities)
    draw_viewers!(state, env, random)
    isnothing(state.records) || note_round!(state.records, state)
    return sum(qualities) / env.views
end

costs(state::SessionState, ::SessionRouting) = (; state.regret)

function metrics(state::SessionState, env::SessionRouting)
    views = max(state.rounds, 1) * env.views
    tenth = searchsortedfirst(cumsum(state.histogram), views / 10)
    return (; quality = state.quality / views, quality_p10 = 2tenth / QUALITY_BINS -
        0.5, regret = state.regret / views)
end

details((; means, waiting)::SessionState, ::SessionRouting) = (; means, waiting.groups)

function draw!(picture::Picture, state::SessionState, env::SessionRouting)
    shown, counts = first(state.ranked, 20), zeros(env.cdns, group_count(env))
    state.rounds > 0 &&
        foreach((cdn, group) -> counts[cdn, group] += 1, state.chosen, state.served.groups)
    width, most = 0.9 / length(shown) / (env.cdns + 1), max(maximum(counts), 1)
    for (rank, group) in enumerate(shown), cdn in 1:env.cdns
        left = 0.05 + ((rank - 1) * (env.cdns + 1) + cdn - 0.5) * width
        box!(picture, left, 0.5, width, 0.4state.means[cdn, group], colour_of(cdn))
        height = 0.35counts[cdn, group] / most
        height > 0 && box!(picture, left, 0.48 - height, width, height, colour_of(cdn))
    end
    text!(picture, 0.5, 0.05, "by group and CDN: the mean quality above, the last views below")
    quality = round(metrics(state, env).quality; digits = 3)
    text!(picture, 0.5, 0.93, "round $(state.rounds): mean quality $quality")
end
