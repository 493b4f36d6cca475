# Cooling a room whose air is not well mixed, in steps of a second. Jobs go to the least loaded server.
#
#     cooling = server fans + Σ cooler_fan (Qc/max_flow)³ + compressor Cv Σ Qc max(0, outdoors - supply)
#     reward  = -(energy_price cooling + heat_penalty mean(max(0, inlet - limit)) + drop_penalty dropped)
#
# A faulty cooler delivers a part of its flow, and draws the power of all of it.

"""
Air that needs no fit. The servers are shared out in order among the coolers. The less those blow
beside what the servers draw, the more exhaust comes back, and most to the top of a rack.
"""
function sketched_mixing(racks::Vector{Int}, coolers::Int)
    servers, conditions = length(racks), 2(coolers + 1)
    shortage = [fill(-2.5, coolers); zeros(conditions - coolers); 2.5]
    nearest = [cld(i * coolers, servers) for i in 1:servers]
    cold = [own == cooler ? 1.5 : -2.5 for cooler in 1:coolers for own in nearest]
    heights = [count(==(racks[i]), racks[1:i]) / count(==(racks[i]), racks) for i in 1:servers]
    return Mixing(
        low = fill(-Inf, conditions),
        high = fill(Inf, conditions),
        hidden = permutedims(shortage),
        scores = [[zero(cold); fill(2.5, servers)] [cold; 3.6heights .- 3]],
        flow_lag = 11,
        temperature_lag = 5,
    )
end

"""
The air is solved if there is a `mesh`, and else follows the `mixing`. `racks` has each server's.

The default has the servers and coolers of the thesis's room. Its air is a [`sketched_mixing`](@ref),
where Python's is fitted to the solver, so returns differ from Python's.
"""
Base.@kwdef struct DataCenterCFD <: Environment
    racks::Vector{Int} = repeat(1:12; inner = 30)
    max_flows::Vector{Float64} = fill(2.1, 4) # of the coolers
    model::ServerModel = ServerModel(coupling = 483)
    mesh::Union{RoomMesh, Nothing} = nothing
    mixing::Union{Mixing, Nothing} = isnothing(mesh) ?
        sketched_mixing(racks, length(max_flows)) :
        nothing
    threads::Int = 1
    jobs::ServerJobs = ServerJobs(duration = 5400, chance = 0.5)
    weather::Weather = Weather()
    starts_busy::Bool = true
    by_rack::Bool = false
    has_features::Bool = false
    cooler_fan::Float64 = 750
    compressor::Float64 = 0.3
    fault_at::Int = typemax(Int)
    fault_cooler::Int = 1
    fault_flow::Float64 = 0.8
    limit::Float64 = 27
    energy_price::Float64 = 1.0e-5
    heat_penalty::Float64 = 1
    drop_penalty::Float64 = 100
    horizon::Int = DAY
end

mutable struct CfdState{A}
    const hall::Hall{A}
    const placements::Placements
    const outdoors::Outdoors
    const flows::Vector{Float64} # as commanded
    steps::Int
    hottest::Float64
    degrees_over::Float64       # of the hottest inlet
    const sums::Vector{Float64} # the load, three powers of cooling, the excess, the steps over
end

const OUTDOORS_RANGE = (0.0, 30.0)

flow_range(env::DataCenterCFD, cooler::Int) = (env.max_flows[cooler] / 21, env.max_flows[cooler])

function observation_space(env::DataCenterCFD)
    env.has_features && return feature_space(env)
    return Box(-FARTHEST, FARTHEST, 2(env.by_rack ? last(env.racks) + 1 : length(env.racks)) + 1)
end

action_space(env::DataCenterCFD) = Box(-1, 1, 2length(env.max_flows))

function fits_room(env::DataCenterCFD, is_solved::Bool)
    servers, coolers = length(env.racks), length(env.max_flows)
    is_solved && return maximum(env.mesh.devices) == servers + coolers
    return size(env.mixing.scores, 1) == servers * (coolers + 1)
end

function idle_hall(env::DataCenterCFD, is_solved::Bool)
    fits_room(env, is_solved) ||
        throw(ArgumentError("give the racks and max_flows that the mesh or the mixing is for"))
    (; model, jobs), air = env, is_solved ? env.mesh.temperature : 22.0
    servers = Servers(length(env.racks); load = jobs.idle_load, flow = model.min_flow, air)
    coolers = Coolers(length(env.max_flows); supply = air)
    is_solved && return Hall(model, servers, coolers, SolvedAir(env.mesh; env.threads))
    return Hall(model, servers, coolers, FittedAir(env.mixing, coolers))
end

function start(env::DataCenterCFD, random::Stream)
    hall = idle_hall(env, !isnothing(env.mesh))
    placements = Placements(env.jobs, length(env.racks), random)
    if env.starts_busy
        for _ in 1:env.jobs.duration
            place!(placements, hall.servers.load, env.jobs, least_loaded(placements), random)
        end
        placements.arrived = placements.dropped = 0
        hall.coolers.flow .= 0.8env.max_flows
        warm_up!(hall, env)
    end
    outdoors = Outdoors(env.weather, random)
    return CfdState(hall, placements, outdoors, copy(hall.coolers.flow), 0, -Inf, 0.0, zeros(6))
end

warm_up!(hall::Hall{FittedAir}, ::DataCenterCFD) = settle!(hall)

"Servers that start on pure supply air would stay too cool for as long as their metal takes to warm."
function warm_up!(hall::Hall{<:SolvedAir}, (; mixing)::DataCenterCFD)
    (; model, servers, coolers) = hall
    isnothing(mixing) && return settle_servers!(hall)
    return settle!(Hall(model, servers, coolers, FittedAir(mixing, coolers)))
end

function step!(state::CfdState, env::DataCenterCFD, action, random::Stream)
    (; hall, placements, flows), (; servers, coolers) = state, state.hall
    command!(coolers, env, action)
    flows .= coolers.flow
    state.steps >= env.fault_at && (coolers.flow[env.fault_cooler] *= env.fault_flow)
    is_dropped = place!(placements, servers.load, env.jobs, least_loaded(placements), random)
    advance_or_explain!(hall, state.steps)
    outdoors = pass!(state.outdoors, env.weather, 1, random).temperature
    powers, excess = cooling_powers(hall, env, flows, (outdoors,)), mean_excess(servers, env)
    state.steps += 1
    hottest = hottest_inlet(servers)
    state.hottest = max(state.hottest, hottest)
    state.degrees_over += max(hottest - env.limit, 0)
    load = over_servers(i -> @inbounds(servers.load[i]), servers)
    state.sums .+= (load, powers..., excess, Float64(excess > 0))
    return -(
        env.energy_price * sum(powers) + env.heat_penalty * excess + env.drop_penalty * is_dropped
    )
end

"An action has every cooler's supply temperature, and then every flow."
function command!(coolers::Coolers, env::DataCenterCFD, action)
    for i in eachindex(coolers.flow)
        coolers.supply[i] = stretched(action[i], SUPPLY_RANGE)
        coolers.flow[i] = stretched(action[length(coolers.flow) + i], flow_range(env, i))
    end
end

function advance_or_explain!(hall::Hall, steps::Int)
    try
        Thermal.advance!(hall)
    catch exception
        exception isa Diverged || rethrow()
        place, time = join(tenths.(exception.place), ", "), tenths(steps + exception.seconds)
        text = "The airflow diverged at ($place) m after $time s. Give the room a shorter time_step."
        throw(Queueing.ExtensionError(text))
    end
end

"Of the servers' fans, the coolers' fans, and the compressors on average over these `outdoors`."
function cooling_powers(hall::Hall, env::DataCenterCFD, commanded, outdoors)
    fans = compressors = 0.0
    for (i, flow) in enumerate(commanded)
        lift = sum(one -> max(0, one - hall.coolers.supply[i]), outdoors) / length(outdoors)
        fans += env.cooler_fan * (flow / env.max_flows[i])^3
        compressors += env.compressor * AIR_HEAT_CAPACITY * flow * lift
    end
    return server_fan_power(hall), fans, compressors
end

function mean_excess(servers::Servers, (; limit)::DataCenterCFD)
    over(i) = @inbounds ifelse(servers.inlet[i] > limit, servers.inlet[i] - limit, 0.0)
    return over_servers(over, servers) / length(servers.inlet)
end

hottest_inlet(servers::Servers) = @fastmath maximum(servers.inlet)

function observe!(out, state::CfdState, env::DataCenterCFD)
    env.has_features && return observe_features!(out, state, env)
    (; servers), (; jobs, racks) = state.hall, env
    out[end] = centred(state.outdoors.temperature, OUTDOORS_RANGE)
    env.by_rack || return observe_servers!(out, servers, jobs)
    groups = last(racks) + 1
    for group in 1:groups
        members = group == groups ? (1:length(racks)) : searchsorted(racks, group)
        mean(values) = sum(view(values, members)) / length(members)
        out[group] = centred(mean(servers.outlet), OUTLET_RANGE)
        out[groups + group] = centred(mean(servers.load), (jobs.idle_load, jobs.max_load))
    end
end

costs(state::CfdState, ::DataCenterCFD) = (; state.degrees_over, state.placements.dropped)

function metrics(state::CfdState, ::DataCenterCFD)
    load, server_fans, cooler_fans, compressors, excess, time_over = state.sums /
        max(state.steps, 1)
    cooling = server_fans + cooler_fans + compressors
    return (;
        energy = cooling * state.steps / 3.6e6,
        pue = 1 + cooling / max(load, eps()),
        time_over,
        excess,
        hottest = state.hottest,
        server_fans,
        cooler_fans,
        compressors,
    )
end

function details((; hall, outdoors, steps, sums)::CfdState, ::DataCenterCFD)
    (; load, flow, inlet, cpu, metal) = hall.servers
    servers, coolers = (; load, flow, inlet, cpu, metal), (; hall.coolers.supply, hall.coolers.flow)
    server_fans, cooler_fans, compressors, excess = sums[2:5]
    totals = (; server_fans, cooler_fans, compressors, excess)
    return (; servers, coolers, outdoors = outdoors.temperature, steps, totals)
end

function draw!(picture::Picture, state::CfdState, env::DataCenterCFD)
    (; servers, coolers), count = state.hall, last(env.racks)
    for rack in 1:count
        members, left, width = searchsorted(env.racks, rack),
            0.05 + 0.9(rack - 1) / count,
            0.72 / count
        height = 0.6 / length(members)
        for (row, i) in enumerate(members)
            colour = heat_colour(servers.inlet[i], env.limit)
            box!(picture, left, 0.2 + (row - 1) * height, width, height, colour)
        end
        count <= 16 &&
            text!(picture, left + width / 2, 0.84, tenths(maximum(servers.inlet[members])))
    end
    outdoors = tenths(state.outdoors.temperature)
    text!(picture, 0.5, 0.94, "inlets by rack, and the hottest of each; outdoors $outdoors °C")
    text!(picture, 0.5, 0.13, "supply: $(join(tenths.(coolers.supply), ", ")) °C")
    text!(picture, 0.5, 0.06, "flow: $(join(round.(coolers.flow; digits = 2), ", ")) m3/s")
end
