# In both rooms, each step costs what the best steady state does for its load and its weather. A policy
# can beat that only by the little that fans and metal store.

"The load is spread evenly, and no job is dropped."
function bound(state::DataCenterState, env::DataCenter, random::Stream)
    (; hall, placements), known = state, Dict{Float64, Float64}()
    return -env.energy_price *
        sum(1:env.horizon) do _
            load = sum(hall.servers.load)
            place!(placements, hall.servers.load, env.jobs, least_loaded(placements), random)
            get!(() -> least_cooling(hall.model, env, load), known, load)
        end
end

"In watts, over a grid of inlet temperatures and of the share of the servers' air that the cooler blows."
function least_cooling(model::ServerModel, env::DataCenter, load::Float64)
    (coldest, warmest), least = SUPPLY_RANGE, Inf
    for inlet in [coldest:0.25:env.limit; clamp(env.outdoors, coldest, env.limit)]
        each = steady_flow(model, load / env.servers, inlet)
        drawn, fans = env.servers * each, env.servers * model.fan_power * (each / model.max_flow)^3
        for share in 0.5:0.05:1
            supply = inlet - (inv(share) - 1) * load / (AIR_HEAT_CAPACITY * drawn)
            coldest <= supply <= warmest || continue
            compressor = AIR_HEAT_CAPACITY * share * drawn * max(env.outdoors - supply, 0)
            least = min(
                least,
                fans + env.cooler_fan * (share * drawn / env.max_flow)^3 + compressor,
            )
        end
    end
    return least
end

"The load is the usual one, and no cooler is faulty."
function bound(state::CfdState, env::DataCenterCFD, random::Stream)
    known = Dict{Float64, Float64}()
    cost(outdoors) = get!(() -> last(best_action(env, [outdoors])), known, outdoors)
    return -sum(1:env.horizon) do _
        uniform!(random) # as a step draws for the next job
        outdoors = pass!(state.outdoors, env.weather, 1, random).temperature
        part, whole = modf(max(outdoors, first(SUPPLY_RANGE)))
        (1 - part) * cost(whole) + part * cost(whole + 1)
    end
end
