# Servers and coolers, in watts, m³/s, °C and seconds. A server with the load p and the flow Q warms
# its air by p/(Cv Q), and its processor by three times that. Its fan holds the processor at a target:
#
#     cpu = inlet + 3 p/(Cv Q)          Q ← Q + gain (cpu - target)       fan power ∝ Q³
#
# Its metal delays the outlet. With X = inlet + p/(Cv Q), over h seconds:
#
#     outlet = X + coupling/(lag + h) (metal - X)          metal ← (lag metal + h X)/(lag + h)

"Cv, in J/(K m³)."
const AIR_HEAT_CAPACITY = 1183.0
const CPU_OVER_AIR = 3.0

"With a `coupling` of 0 the metal has no effect."
Base.@kwdef struct ServerModel
    min_flow::Float64 = 0.001
    max_flow::Float64 = 0.04
    fan_power::Float64 = 50.4 # at `max_flow`
    gain::Float64 = 7.8e-5
    cpu_target::Float64 = 60.0
    lag::Float64 = 533.0
    coupling::Float64 = 0.0
end

"`inlet` and `outlet` are means over the last second."
struct Servers
    load::Vector{Float64}
    flow::Vector{Float64}
    inlet::Vector{Float64}
    outlet::Vector{Float64}
    cpu::Vector{Float64}
    metal::Vector{Float64} # a lattice step changes it by too little for Float32
end

function Servers(count::Int; load, flow, air, cpu = air)
    return Servers((fill(Float64(value), count) for value in (load, flow, air, air, cpu, air))...)
end

"Set `supply` and `flow` before a step. `intake` and `heat` are means over the last second."
struct Coolers
    supply::Vector{Float64}
    flow::Vector{Float64}
    flow_before::Vector{Float64}
    intake::Vector{Float64}
    heat::Vector{Float64}
end

function Coolers(count::Int; supply)
    return Coolers((fill(Float64(value), count) for value in (supply, 0, 0, supply, 0))...)
end

"Servers, coolers, and the air between them. `advance!(hall)` takes it one second on."
struct Hall{A}
    model::ServerModel
    servers::Servers
    coolers::Coolers
    air::A
end

@inline warming(load, flow) = load / (AIR_HEAT_CAPACITY * flow)

"The flow at which a fan comes to rest."
@inline function steady_flow(model::ServerModel, load, inlet)
    wanted = CPU_OVER_AIR * load / (AIR_HEAT_CAPACITY * larger(model.cpu_target - inlet, 1.0e-9))
    return clamp(wanted, model.min_flow, model.max_flow)
end

"Each fan answers to the processor's temperature of a second ago."
@inline function next_flow(model::ServerModel, flow, cpu)
    return clamp(flow + model.gain * (cpu - model.cpu_target), model.min_flow, model.max_flow)
end

function regulate_fans!((; model, servers)::Hall)
    (; load, flow, inlet, cpu) = servers
    @inbounds @simd ivdep for i in eachindex(load, flow, inlet, cpu)
        wanted = next_flow(model, flow[i], cpu[i])
        cpu[i] = inlet[i] + CPU_OVER_AIR * warming(load[i], flow[i])
        flow[i] = wanted
    end
end

"What all servers will draw once their fans have answered."
function coming_flow((; model, servers)::Hall)
    return over_servers(i -> @inbounds(next_flow(model, servers.flow[i], servers.cpu[i])), servers)
end

"Gives the server's outlet temperature over so many seconds, and warms its metal."
Base.@propagate_inbounds function exhale!((; model, servers)::Hall, i::Int, inlet, seconds)
    heated = inlet + warming(servers.load[i], servers.flow[i])
    lead = (servers.metal[i] - heated) * inv(model.lag + seconds)
    servers.metal[i] = heated + model.lag * lead
    return heated + model.coupling * lead
end

"The sum of `term(i)` over the servers, in vector registers."
@inline function over_servers(term::F, servers::Servers) where {F}
    sum = 0.0
    @simd for i in eachindex(servers.load)
        sum += @inline term(i)
    end
    return sum
end

function server_fan_power((; model, servers)::Hall)
    return model.fan_power /
        model.max_flow^3 *
        over_servers(i -> @inbounds(servers.flow[i]^3), servers)
end

"The servers' flow, and the temperature of all their air together."
function exhaust(servers::Servers)
    (; flow, outlet) = servers
    total = over_servers(i -> @inbounds(flow[i]), servers)
    return total, over_servers(i -> @inbounds(flow[i] * outlet[i]), servers) / total
end
