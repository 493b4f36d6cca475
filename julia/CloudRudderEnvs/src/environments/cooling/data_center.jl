# Load placement and cooling in a well-mixed room, in steps of a second. The cooler is free while
# the air outdoors is colder than its supply:
#
#     cooling = server fans + cooler_fan (Qc/max_flow)³ + Cv Qc max(0, outdoors - supply)
#     reward  = -(energy_price cooling + drop_penalty dropped + heat_penalty servers over the limit)

"With `chills_intake` a running compressor takes all the heat, from the intake down to the supply."
Base.@kwdef struct DataCenter <: Environment
    servers::Int = 40
    jobs::ServerJobs = ServerJobs()
    outdoors::Float64 = 20
    min_flow::Float64 = 0.1
    max_flow::Float64 = 2.1
    cooler_fan::Float64 = 1323
    chills_intake::Bool = false
    limit::Float64 = 27
    energy_price::Float64 = 1.0e-5
    drop_penalty::Float64 = 10
    heat_penalty::Float64 = 0.1
    has_features::Bool = false
    horizon::Int = 6000
end

mutable struct DataCenterState
    const hall::Hall{MixedAir}
    const placements::Placements
    steps::Int
    steps_over::Int
    degrees_over::Float64
    measured::Int               # the steps that the sums cover
    const sums::Vector{Float64} # the load, the three powers of cooling, and the loads' deviation
end

observation_space(env::DataCenter) = env.has_features ?
    feature_space(env) :
    Box(-FARTHEST, FARTHEST, 2env.servers + 2)
action_space(env::DataCenter) = Mixed(MultiDiscrete([env.servers]), Box(-1, 1, 2))

function start(env::DataCenter, random::Stream)
    model, air = ServerModel(), 22
    servers = Servers(
        env.servers;
        load = env.jobs.idle_load,
        flow = model.min_flow,
        air,
        cpu = env.outdoors,
    )
    hall = Hall(model, servers, Coolers(1; supply = air), MixedAir())
    return DataCenterState(hall, Placements(env.jobs, env.servers, random), 0, 0, 0, 0, zeros(5))
end

function step!(state::DataCenterState, env::DataCenter, (; choices, values), random::Stream)
    (; hall, placements), (; servers, coolers) = state, state.hall
    coolers.supply[1] = supply = stretched(values[1], SUPPLY_RANGE)
    coolers.flow[1] = flow = stretched(values[2], (env.min_flow, env.max_flow))
    Thermal.advance!(hall)
    is_dropped = place!(placements, servers.load, env.jobs, choices[1], random)
    lift = env.outdoors <= supply ?
        0.0 :
        (env.chills_intake ? coolers.intake[1] : env.outdoors) - supply
    powers = (
        server_fan_power(hall),
        env.cooler_fan * (flow / env.max_flow)^3,
        AIR_HEAT_CAPACITY * flow * max(lift, 0),
    )
    is_over = servers.inlet[1] > env.limit
    state.degrees_over += max(servers.inlet[1] - env.limit, 0)
    measure!(state, env, powers, is_over)
    penalty = env.drop_penalty * is_dropped + env.heat_penalty * env.servers * is_over
    return -(env.energy_price * sum(powers) + penalty)
end

"The room starts empty. Once it has had the time of two jobs to fill, the sums begin again."
function measure!(state::DataCenterState, env::DataCenter, powers, is_over::Bool)
    (; servers) = state.hall
    state.steps == 2env.jobs.duration && (fill!(state.sums, 0); state.measured = 0)
    load = over_servers(i -> @inbounds(servers.load[i]), servers)
    squares = over_servers(i -> @inbounds(servers.load[i] - load / env.servers)^2, servers)
    state.sums .+= (load, powers..., sqrt(squares / env.servers))
    state.steps, state.measured = state.steps + 1, state.measured + 1
    state.steps_over += is_over
end

function observe!(out, state::DataCenterState, env::DataCenter)
    env.has_features && return observe_features!(out, state, env)
    observe_servers!(out, state.hall.servers, env.jobs)
    out[end - 1] = out[end] = state.placements.is_waiting ? 1 : -1
end

costs(state::DataCenterState, ::DataCenter) = (; state.degrees_over, state.placements.dropped)

function metrics(state::DataCenterState, ::DataCenter)
    load, server_fans, cooler_fans, compressors, load_deviation = state.sums /
        max(state.measured, 1)
    return (;
        pue = 1 + (server_fans + cooler_fans + compressors) / max(load, eps()),
        dropped = state.placements.dropped / max(state.placements.arrived, 1),
        time_over = state.steps_over / max(state.steps, 1),
        server_fans,
        cooler_fans,
        compressors,
        load_deviation,
    )
end

"The sums begin again once the room has filled."
function details(state::DataCenterState, ::DataCenter)
    load, cooling = first(state.sums), sum(view(state.sums, 2:4))
    flows = (drawn = sum(state.hall.servers.flow), blown = only(state.hall.coolers.flow))
    return (; state.measured, load, cooling, state.steps_over, state.placements.dropped, flows...)
end

function steady_action(state::DataCenterState, env::DataCenter, supply, flow)
    values = (as_action(supply, SUPPLY_RANGE), as_action(flow, (env.min_flow, env.max_flow)))
    return (; choices = least_loaded(state.placements), values)
end

"A `supply` in °C, and a `flow` as a part of the most."
Base.@kwdef struct FixedCooling
    supply::Float64 = 22
    flow::Float64 = 0.8
end

(rule::FixedCooling)(state::DataCenterState, env::DataCenter, _) = steady_action(
    state,
    env,
    rule.supply,
    rule.flow * env.max_flow,
)

"The coldest supply that needs no compressor and is `margin` under the limit, and `flow` times what the servers draw: on average, or if it `follows` them, in the coming second."
Base.@kwdef struct MatchedCooling
    follows::Bool = false
    margin::Float64 = 0.1
    flow::Float64 = 1
end

function (rule::MatchedCooling)(state::DataCenterState, env::DataCenter, _)
    # A little over outdoors, or an action in single precision may start the compressor.
    supply = clamp(min(env.outdoors + 1.0e-4, env.limit - rule.margin), SUPPLY_RANGE...)
    usual = env.servers * steady_flow(state.hall.model, mean_load(env.jobs, env.servers), supply)
    flow = rule.follows ? Thermal.coming_flow(state.hall) : usual
    return steady_action(state, env, supply, rule.flow * flow)
end

baselines(::DataCenter) = (
    thesis = FixedCooling(),
    tuned = MatchedCooling(),
    matched = MatchedCooling(follows = true, margin = 0.001),
)

function draw!(picture::Picture, state::DataCenterState, env::DataCenter)
    (; servers, coolers), blank = state.hall, fill("", env.servers)
    colour = heat_colour(servers.inlet[1], env.limit)
    bars!(picture, servers.load / env.jobs.max_load, blank, blank, colour)
    line!(picture, 0.05, 0.82, 0.95, 0.82)
    text!(picture, 0.5, 0.06, "load of each server, up to $(round(Int, env.jobs.max_load)) W")
    air = "supply $(tenths(coolers.supply[1])) °C at $(round(coolers.flow[1]; digits = 2)) m3/s"
    dropped = state.placements.dropped
    text!(picture, 0.5, 0.92, "$air, inlets $(tenths(servers.inlet[1])) °C, $dropped dropped")
end
