# Changes that a user would make through juliacall. Objects come and go by their handles here.
using CloudRudder: keep

# In modules of their own, so that Python does not find these names in two files.
module Example
    using CloudRudder
    include("../examples/slowdown.jl")
end

module Kinds
    using CloudRudder
    include("extensions.jl")
end

same(pair) = keep(pair)
network_alone((network, _)) = keep((network, nothing))
replica_names((network, _)) = Any[one.name for one in network.replicas]

function at((network, setting); fields...)
    return keep((network, Setting(network, setting; fields...)))
end

with_replica((network, _), name; fields...) = keep((changed(network, name; fields...), nothing))

p95((network, setting)) = latency_quantile(Latency(network, setting), 0.95)

"Every step of the service becomes what `change` makes of it."
function with_steps(change, network, name)
    services = map(network.description.services) do service
        steps(endpoint) = changed(endpoint; steps = map(change, endpoint.steps))
        return service.name == name ?
            changed(service; endpoints = map(steps, service.endpoints)) :
            service
    end
    return keep((changed(network; services), nothing))
end

with_work((network, _), name, mean) = with_steps(
    s -> s isa Compute ? Compute(erlang(2, mean)) : s,
    network,
    name,
)

function with_timeout((network, _), name, timeout)
    return with_steps(
        s -> s isa Call ? changed(s; policy = CallPolicy(; timeout)) : s,
        network,
        name,
    )
end

called_twice((network, _), name) = with_steps(
    s -> s isa Call ? changed(s; counts = [0, 0, 1]) : s,
    network,
    name,
)

function with_trained_correction((network, setting), bias)
    blank = add_correction(network, [setting, Setting(network, setting; rate = 20)])
    weights = correction_weights(blank)
    weights[end] = bias
    return keep((with_correction_weights(blank, weights), setting))
end

in_flight((network, setting)) = stationary(network, setting).in_flight

function through_files(from, to; fields...)
    is_example = occursin("Slowdown", read(from, String))
    (; network, setting) = read_model(from; extensions = is_example ? Example : Kinds)
    write_model(to, network, Setting(network, setting; fields...))
    return latency_quantile(Latency(network, setting), 0.95)
end

with_fields(value; fields...) = keep(changed(value; fields...))

function heated(hall, load, supply)
    hall.servers.load[1], hall.coolers.supply[end] = load, supply
    return keep(changed(hall; model = changed(hall.model; cpu_target = 70)))
end

function walled(hall)
    hall.air.mesh.solid[end] = !hall.air.mesh.solid[end]
    return keep(hall)
end
