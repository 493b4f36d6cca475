# Copies with something changed. No struct that describes a system ever changes itself.

"""
    changed(value; fields...)
    changed(network; services, arrivals, links, dependencies, nodes)
    changed(network, name; fields...)

A copy of a struct, such as a `Replica` or an environment, with other values in these fields. A
network's are those of `network.description`, and it keeps its extensions and correction. The last
form changes the replica of that name, or all replicas of that service.

```julia
limited = changed(network, "b1"; workers = 8)
```
"""
function changed(value::T; fields...) where {T}
    for key in setdiff(keys(fields), fieldnames(T))
        throw(ArgumentError("$(nameof(T)) has no field $key, but $(join(fieldnames(T), ", "))"))
    end
    return constructor(T)((get(fields, key, getfield(value, key)) for key in fieldnames(T))...)
end

function changed(::Setting; _...)
    throw(ArgumentError("a setting needs its network: use Setting(network, setting; ...)"))
end

function changed(network::Network; fields...)
    held = Any[isnothing(name) ? one : name => one for (name, one) in named_extensions(network)]
    extended = extend(Network(changed(network.description; fields...)), held)
    isnothing(network.correction) && return extended
    (; variant, dynamics, percentile, seen) = network.correction
    return corrected(extended, variant, dynamics, percentile, seen)
end

function changed(network::Network, name::AbstractString; fields...)
    chosen = replicas_named(network, name)
    services = map(network.description.services, network.services) do service, positions
        replicas = [
            r in chosen ? changed(one; fields...) : one
            for (one, r) in zip(service.replicas, positions)
        ]
        return changed(service; replicas)
    end
    return changed(network; services)
end
