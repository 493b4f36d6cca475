# `DataCenter` has a row for each server: its load; and on the scales of the action, the temperature
# outdoors, as a supply, and the flow that all servers are about to draw.

feature_shape(env::DataCenter) = (env.servers, 3)

function common_features(state::DataCenterState, env::DataCenter)
    flow = centred(Thermal.coming_flow(state.hall), (env.min_flow, env.max_flow))
    return clamp(centred(env.outdoors, SUPPLY_RANGE), -1, 1), flow
end

function features((; hall)::DataCenterState, (; jobs)::DataCenter, server::Int, common)
    return (centred(hall.servers.load[server], (jobs.idle_load, jobs.max_load)), common...)
end

# `DataCenterCFD` has a row for each cooler: the share of its flow that it fails to deliver; the
# temperature outdoors, as a supply; and the mean load.

feature_shape(env::DataCenterCFD) = (length(env.max_flows), 3)

delivered_share(state::CfdState, cooler::Int) = state.flows[cooler] > 0 ?
    state.hall.coolers.flow[cooler] / state.flows[cooler] :
    1.0

function common_features((; hall, outdoors)::CfdState, (; jobs, racks)::DataCenterCFD)
    load = over_servers(i -> @inbounds(hall.servers.load[i]), hall.servers) / length(racks)
    warmth = max(centred(outdoors.temperature, SUPPLY_RANGE), -1)
    return warmth, centred(load, (jobs.idle_load, jobs.max_load))
end

features(state::CfdState, ::DataCenterCFD, cooler::Int, common) = (
    1 - delivered_share(state, cooler),
    common...,
)
