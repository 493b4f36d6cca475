# Processor limits and shared nodes in the fluid model. A replica has the least of its own cores, its
# limit, and what the other replicas on its node leave:
#
#     k = min(cores, limit, node's cores - Σ others' load)
#
# That runs out exactly when the node does. The stalls that a limit causes are left to the simulator.

function limited_cores(network::Network, setting::Setting{T}, r::Int) where {T}
    return min(setting.cores[r], T(network.replicas[r].cpu_limit))
end

function node_load(network::Network, setting::Setting{T}, node::Node) where {T}
    return sum(r -> load(network, setting, r), node.replicas; init = zero(T))
end

function with_usable_cores(network::Network, setting::Setting{T}) where {T}
    network.is_confined || return setting
    cores = T[limited_cores(network, setting, r) for r in eachindex(setting.cores)]
    for node in network.nodes
        spare = node.cores - node_load(network, setting, node)
        for r in node.replicas
            cores[r] = min(cores[r], max(spare + load(network, setting, r), T(1.0e-9)))
        end
    end
    (; rate, weights, smoothing, speed, parameters, extensions) = setting
    return Setting{T}(rate, weights, cores, smoothing, speed, parameters, extensions)
end
