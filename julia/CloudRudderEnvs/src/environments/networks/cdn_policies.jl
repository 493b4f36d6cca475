# Policies for `SessionRouting`. All but the oracle know only what earlier rounds have shown.

"""
A bandit for each group, or one for all. Each round scales its sums and counts by `discount`. It
plays by the confidence bound of `bandit.jl`, or with the chance `epsilon` at random. A CDN whose count
has fallen under `least` gets the group's next view.
"""
Base.@kwdef mutable struct GroupBandits
    discount::Float64 = 0.95
    exploration::Float64 = 0.1
    epsilon::Float64 = 0
    least::Float64 = 0
    is_global::Bool = false
    sums::Matrix{Float64} = zeros(0, 0)
    counts::Matrix{Float64} = zeros(0, 0)
    rounds::Int = 0 # that it has learned from
end

function (rule::GroupBandits)(state::SessionState, env::SessionRouting, random)
    bandit(group) = rule.is_global ? 1 : group
    isempty(rule.sums) && ((rule.sums, rule.counts) = (zero(state.means), zero(state.means)))
    (; sums, counts) = rule
    if rule.rounds < state.rounds
        sums .*= rule.discount
        counts .*= rule.discount
        for (group, cdn, quality) in zip(state.served.groups, state.chosen, state.qualities)
            sums[cdn, bandit(group)] += quality
            counts[cdn, bandit(group)] += 1
        end
        rule.rounds = state.rounds
    end
    promised = copy(counts)
    return map(state.waiting.groups) do group
        uniform!(random) < rule.epsilon && return between!(random, 1, env.cdns)
        count, cdn = findmin(view(promised, :, bandit(group)))
        count < rule.least && return (promised[cdn, bandit(group)] += 1; cdn)
        promise!(Returns(true), promised, sums, counts, bandit(group), rule.exploration, random)
    end
end

"""
After CFA. Every `period` rounds it estimates each CDN's quality from the last `window` rounds, over
the viewers who share the features that predict best, or the next best where those are too few.
"""
Base.@kwdef mutable struct Prediction
    period::Int = 30
    window::Int = 60
    fewest::Int = 10 # views for an estimate
    epsilon::Float64 = 0
    history::Vector{Array{Float64, 5}} = Array{Float64, 5}[] # of `tally`
    total::Array{Float64, 5} = zeros(0, 0, 0, 0, 0)
    best::Array{Int, 3} = zeros(Int, 0, 0, 0)
    rounds::Int = 0
end

"The last round's count, sum and sum of squares, by CDN, city, network and device."
function tally((; served, chosen, qualities)::SessionState, env::SessionRouting)
    moments = zeros(3, env.cdns, group_count(env), env.devices)
    for (k, quality) in enumerate(qualities), power in 0:2
        moments[power + 1, chosen[k], served.groups[k], served.devices[k]] += quality^power
    end
    return reshape(moments, 3, env.cdns, env.cities, env.networks, env.devices)
end

"The squared error of predicting each view by the others of its cell. A lone one counts as `lone`."
function left_out_error(moments::Array{Float64, 5}, lone::Float64)
    return sum(eachcol(reshape(moments, 3, :))) do (count, total, squares)
        count > 1 ? (squares - total^2 / count) * (count / (count - 1))^2 : count * lone
    end
end

"The best CDN by city, network and device."
function predicted_best(moments::Array{Float64, 5}, fewest::Int)
    pooled = [
        sum(moments; dims = filter(axis -> isodd(left_out >> (axis - 3)), 3:5))
        for left_out in 0:7
    ]
    overall = last(pooled)
    lone = left_out_error(overall, 0.0) / sum(view(overall, 1, :, 1, 1, 1))
    ranked = pooled[sortperm(map(one -> left_out_error(one, lone), pooled))]
    function estimate(cdn::Int, features::NTuple{3, Int})
        for one in ranked
            city, network, device = min.(features, size(one)[3:5])
            count = one[1, cdn, city, network, device]
            count >= fewest && return one[2, cdn, city, network, device] / count
        end
        return overall[1, cdn, 1, 1, 1] > 0 ?
            overall[2, cdn, 1, 1, 1] / overall[1, cdn, 1, 1, 1] :
            -Inf
    end
    return map(CartesianIndices(size(moments)[3:5])) do cell
        argmax(cdn -> estimate(cdn, Tuple(cell)), axes(moments, 2))
    end
end

function (rule::Prediction)(state::SessionState, env::SessionRouting, random)
    if rule.rounds < state.rounds
        latest = last(push!(rule.history, tally(state, env)))
        isempty(rule.total) ? (rule.total = copy(latest)) : (rule.total .+= latest)
        length(rule.history) > rule.window && (rule.total .-= popfirst!(rule.history))
        rule.rounds = state.rounds
        # A first estimate after one round, so that it does not lose a whole period to chance.
        if isempty(rule.best) || state.rounds % rule.period == 0
            rule.best = predicted_best(rule.total, rule.fewest)
        end
    end
    return map(state.waiting.groups, state.waiting.devices) do group, device
        is_random = isempty(rule.best) || uniform!(random) < rule.epsilon
        is_random ?
            between!(random, 1, env.cdns) :
            rule.best[group + (device - 1) * group_count(env)]
    end
end

"It knows the means. From each viewer's best CDN it makes the best single move, while one gains."
function cdn_oracle(state::SessionState, env::SessionRouting, _)
    (; means), (; groups) = state, state.waiting
    cdns = [argmax(view(means, :, group)) for group in groups]
    loads, sums = zeros(Int, env.cdns), zeros(env.cdns)
    add!(cdn, group, sign) = (loads[cdn] += sign; sums[cdn] += sign * means[cdn, group])
    function gain(cdn, group, sign)
        after = (sums[cdn] + sign * means[cdn, group]) * crowding(env, loads[cdn] + sign)
        return after - sums[cdn] * crowding(env, loads[cdn])
    end
    foreach((cdn, group) -> add!(cdn, group, 1), cdns, groups)
    while true
        most, viewer, target = TIE, 0, 0
        for (k, group) in enumerate(groups), cdn in 1:env.cdns
            cdn == cdns[k] && continue
            own = gain(cdns[k], group, -1) + gain(cdn, group, 1)
            own > most && ((most, viewer, target) = (own, k, cdn))
        end
        viewer == 0 && return cdns
        add!(cdns[viewer], groups[viewer], -1), add!(target, groups[viewer], 1)
        cdns[viewer] = target
    end
end

function baselines(::SessionRouting)
    return (
        prediction = Prediction(),
        pytheas = GroupBandits(),
        global_bandit = GroupBandits(is_global = true),
        epsilon_greedy = GroupBandits(exploration = 0, epsilon = 0.1),
        probing = GroupBandits(discount = 0.8, exploration = 0, least = 0.2),
        oracle = cdn_oracle,
    )
end
