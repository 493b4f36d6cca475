# The baselines of `FlowScheduling`. None limits a rate, and only `Aging` moves a long flow up.

"""
Thresholds for each workload: its `:quartiles`, or `:searched` by simulation, or those `:given`.
`workload` picks one for all the time; at 0 they follow the workloads, and at -1 one set is searched
for them all. If it `balances`, long flows move to the spine with the fewest others.
"""
Base.@kwdef struct FixedThresholds
    source::Symbol
    workload::Int = 0
    flows::Int = 4000                           # in each simulation of a search
    shares::Vector{Float64} = [0.25, 0.5, 0.75] # of the flows, below each of the `:quartiles`
    balances::Bool = false
    values::Vector{Vector{Float64}} = Vector{Float64}[]
end

function prepared(rule::FixedThresholds, env::FlowScheduling)
    isempty(rule.values) || return rule
    rule.workload <= length(env.workloads) ||
        throw(Queueing.ExtensionError("workload: there is no such one. Use a lower number."))
    own = rule.workload > 0 ? env.workloads[rule.workload:rule.workload] : env.workloads
    values = if rule.source == :searched
        [
            searched_values(env, some, rule.flows)
            for some in (rule.workload < 0 ? [own] : [[one] for one in own])
        ]
    elseif rule.source == :quartiles
        [values_of([size_at(one, share) for share in rule.shares]) for one in own]
    else
        [values_of(env.thresholds)]
    end
    return FixedThresholds(
        rule.source,
        rule.workload,
        rule.flows,
        rule.shares,
        rule.balances,
        values,
    )
end

const SEARCHED_HOSTS = 8

"The objective's mean over so many flows in all, of their own, on a fabric of at most eight hosts."
function threshold_cost(env::FlowScheduling, workloads::Vector{FlowSizes}, flows::Int, values)
    (; hosts, racks, spines, rate, oversubscription) = env.fabric
    fabric = Fabric(
        min(hosts, SEARCHED_HOSTS),
        hosts > SEARCHED_HOSTS ? min(racks, 4) : racks,
        spines,
        rate,
        oversubscription,
    )
    thresholds, seconds = collect(thresholds_of(values)),
        flows / sum(one -> env.load * fabric.hosts * rate / one.mean, workloads)
    return sum(workloads) do sizes
        own, random = FlowScheduling(; fabric, workloads = [sizes], env.load, thresholds),
            Stream(0x7069_6173)
        pause()
        state = start(own, random)
        run_until!(state, own, seconds, random)
        return env.objective == :completion ? state.seconds : state.slowdown
    end
end

"A pattern search, in which each move shifts one threshold and leaves the others where they are."
function searched_values(env::FlowScheduling, workloads::Vector{FlowSizes}, flows::Int)
    known = Dict{Vector{Float64}, Float64}()
    cost(decades) = get!(
        () -> threshold_cost(env, workloads, flows, values_of(exp10.(decades))),
        known,
        copy(decades),
    )
    best = [4.5, 5.5, 6.5]
    for reach in (1, 0.5, 0.25), _ in 1:4
        for k in eachindex(best), move in (-reach, reach)
            other = sort!(setindex!(copy(best), best[k] + move, k))
            cost(other) < cost(best) && copyto!(best, other)
        end
    end
    return values_of(exp10.(best))
end

function (rule::FixedThresholds)(state::FlowState, env::FlowScheduling, _)
    values = rule.values[mod1(
        workload_of(env, turn_at(env, state.now + env.delay)),
        length(rule.values),
    )]
    env.steers_long_flows || return values
    choices = ones(Int, 3LONG_SLOTS)
    rule.balances && balance!(choices, state, env)
    return env.sets_thresholds ? (; choices, values) : choices
end

function balance!(choices::Vector{Int}, state::FlowState, env::FlowScheduling)
    long = long_flows(state, env)
    spread_flows!((slot, _, turn) -> choices[3slot] = turn + 1, link_users(env, long), long, env)
end

"Move each of the oldest among the `users` to its emptiest spine. Before that, call `note(slot, flow, turn)`."
function spread_flows!(
    note::F,
    users::Vector{Int},
    long::Vector{Flow},
    env::FlowScheduling,
) where {F}
    (; fabric) = env
    for (slot, flow) in enumerate(first(long, LONG_SLOTS))
        turn = argmin(one -> rivals(users, env, flow, one), 0:(fabric.spines - 1))
        note(slot, flow, turn)
        links = route(fabric, flow.source, flow.target, mod1(flow.spine + turn, fabric.spines))
        foreach(link -> users[link] -= 1, flow.links), foreach(link -> users[link] += 1, links)
    end
end

"""
The thresholds are `first` bytes and then `ratio` times the one before. Long flows go to the emptiest
spine. One is a queue higher until it has sent `young` bytes, and two until `young / aging`.
"""
Base.@kwdef struct Aging
    first::Float64 = 1.0e5
    ratio::Float64 = 3
    young::Float64 = 8.0e6
    aging::Float64 = 3
end

function (rule::Aging)(state::FlowState, env::FlowScheduling, _)
    values, choices = values_of(rule.first * rule.ratio.^(0:(QUEUES - 2))), ones(Int, 3LONG_SLOTS)
    env.steers_long_flows || return values
    balance!(choices, state, env)
    for (slot, (; sent)) in enumerate(first(long_flows(state, env), LONG_SLOTS))
        choices[3slot - 2] = 1 + (sent < rule.young) + (sent < rule.young / rule.aging)
    end
    return env.sets_thresholds ? (; choices, values) : choices
end

function baselines(::FlowScheduling)
    return (
        given = FixedThresholds(source = :given),
        quartiles = FixedThresholds(source = :quartiles),
        pias = FixedThresholds(source = :searched),
        balanced = FixedThresholds(source = :given, balances = true),
        aging = Aging(),
    )
end
