# Baselines of `DataCenterCFD`. The tuned ones search the fitted model's steady states, without a fault.

"An action for each temperature outdoors, and a straight line between neighbours."
struct CoolingTable
    outdoors::Vector{Float64}
    actions::Vector{Vector{Float64}}
    chosen::Vector{Float64}
end

CoolingTable(outdoors, actions) = CoolingTable(outdoors, actions, copy(first(actions)))

function (table::CoolingTable)(state, env, _)
    (; outdoors, actions) = table
    now = clamp(state.outdoors.temperature, first(outdoors), last(outdoors))
    row = searchsortedlast(outdoors, now)
    row == length(outdoors) && return actions[row]
    part = (now - outdoors[row]) / (outdoors[row + 1] - outdoors[row])
    return @. table.chosen = actions[row] + part * (actions[row + 1] - actions[row])
end

function same_everywhere(env::DataCenterCFD, (; supply, flow)::FixedCooling)
    flows = [as_action(flow * most, flow_range(env, i)) for (i, most) in enumerate(env.max_flows)]
    return [fill(as_action(supply, SUPPLY_RANGE), length(flows)); flows]
end

prepared(rule::FixedCooling, env::DataCenterCFD) = CoolingTable([0.0], [same_everywhere(env, rule)])

"Becomes a `CoolingTable` when it is first played, since the search takes a while."
struct Tuning
    follows_weather::Bool
end

function prepared(tuning::Tuning, env::DataCenterCFD)
    met = typical_temperatures(env.weather, env.horizon, 50)
    tuning.follows_weather || return CoolingTable([0.0], [first(best_action(env, met))])
    # Below the coldest supply the weather makes no difference.
    outdoors = unique([range(SUPPLY_RANGE...; step = 1); max(last(SUPPLY_RANGE), ceil(last(met)))])
    return CoolingTable(outdoors, [first(best_action(env, [one])) for one in outdoors])
end

"""
The table for each temperature, with each flow raised by what its cooler fails to deliver. Of what one
cannot make up, the others add `spill` times as much.
"""
Base.@kwdef struct Compensating
    spill::Float64 = 1
    table::Union{CoolingTable, Nothing} = nothing
end

prepared(rule::Compensating, env::DataCenterCFD) = Compensating(
    rule.spill,
    prepared(Tuning(true), env),
)

function (rule::Compensating)(state::CfdState, env::DataCenterCFD, random)
    table, count, lacking = rule.table::CoolingTable, length(env.max_flows), 0.0
    action = copyto!(table.chosen, table(state, env, random))
    for i in 1:count
        range, share = flow_range(env, i), max(delivered_share(state, i), 0.01)
        wanted = stretched(action[count + i], range)
        lacking += max(wanted - share * last(range), 0)
        action[count + i] = as_action(wanted / share, range)
    end
    for i in 1:count
        more = stretched(action[count + i], flow_range(env, i)) +
            rule.spill * lacking / max(count - 1, 1)
        action[count + i] = as_action(more, flow_range(env, i))
    end
    return action
end

function baselines(env::DataCenterCFD)
    b18, b22 = FixedCooling(supply = 18), FixedCooling(supply = 22)
    isnothing(env.mixing) && return (; b18, b22)
    return (; b18, b22, tuned = Tuning(false), scheduled = Tuning(
        true,
    ), compensating = Compensating())
end

"Three points and their weights, which stand for a normal distribution."
const GAUSS_HERMITE = ((-√3, 1 / 6), (0.0, 2 / 3), (√3, 1 / 6))

"Rooms that differ only in their weather or their fault share these, which take a while to find."
const BEST_ACTIONS = Base.Lockable(Dict{Any, Tuple{Vector{Float64}, Float64}}())

"The action, and its cost for a step."
function best_action(env::DataCenterCFD, outdoors::Vector{Float64})
    mixing = env.mixing::Mixing
    air = ntuple(field -> getfield(mixing, field), fieldcount(Mixing))
    prices = (env.cooler_fan, env.compressor, env.limit, env.energy_price, env.heat_penalty)
    key = (outdoors, env.jobs, env.model, env.max_flows, air, prices)
    found = @something @lock(BEST_ACTIONS, get(BEST_ACTIONS[], key, nothing)) searched_action(
        env,
        outdoors,
    )
    return @lock BEST_ACTIONS BEST_ACTIONS[][key] = found
end

function searched_action(env::DataCenterCFD, outdoors::Vector{Float64})
    (; duration, chance), hall = env.jobs, idle_hall(env, false)
    mean, deviation = duration * chance, sqrt(duration * chance * (1 - chance))
    return differential_evolution(same_everywhere(env, FixedCooling())) do action
        command!(hall.coolers, env, action)
        fill!(hall.servers.inlet, sum(hall.coolers.supply) / length(env.max_flows))
        return sum(GAUSS_HERMITE) do (point, weight)
            spread_jobs!(hall.servers.load, env.jobs, max(round(Int, mean + point * deviation), 0))
            settle!(hall) || return Inf
            power = sum(cooling_powers(hall, env, hall.coolers.flow, outdoors))
            excess = mean_excess(hall.servers, env)
            weight * (env.energy_price * power + env.heat_penalty * excess)
        end
    end
end

"As `least_loaded` leaves so many jobs: the first servers have one more than the others."
function spread_jobs!(loads::Vector{Float64}, jobs::ServerJobs, count::Int)
    each, extra = divrem(count, length(loads))
    for i in eachindex(loads)
        loads[i] = min(jobs.idle_load + jobs.load * (each + (i <= extra)), jobs.max_load)
    end
end

"Where `cost` is least between -1 and 1, and that cost. Each member moves towards the best, and by a difference of two."
function differential_evolution(cost::F, guess::Vector{Float64}; size = 24, rounds = 160) where {F}
    random = Stream(0)
    members = [i == 1 ? guess : [2uniform!(random) - 1 for _ in guess] for i in 1:size]
    costs = map(cost, members)
    for _ in 1:rounds, i in 1:size
        one, other = (members[position_at(uniform!(random), size)] for _ in 1:2)
        stride, best = 0.4 + 0.5uniform!(random), members[argmin(costs)]
        trial = @. clamp(members[i] + stride * (best - members[i] + one - other), -1, 1)
        pause()
        found = cost(trial)
        found < costs[i] && ((members[i], costs[i]) = (trial, found))
    end
    return members[argmin(costs)], minimum(costs)
end
