"""
    extend(network, extensions...) -> Network

A copy of `network` that holds these extensions. Each is `"name" => extension` for a replica or for
every replica of a service. One without a name holds everywhere; a [`Term`](@ref) then acts on the
model as a whole. Terms add up, and of the other kinds the last one for a replica wins.

```julia
struct Slowdown{T} <: ShareLaw
    a::T
end
CloudRudder.share(law::Slowdown, n, cores, fair) = fair / (1 + law.a * (n - 1))

slower = extend(network, "b1" => Slowdown(0.1))
derivative(a -> sum(stationary(slower, Setting(slower; parameters = [a])).in_flight), 0.1)
```
"""
extend(network::Network, given::Union{Extension, Pair}...) = extend(network, Any[given...])

function extend(network::Network, given::Vector{Any})
    extensions = Extensions(length(network.replicas), length(network.services))
    foreach(one -> attach!(extensions, one.extension, one.holder), network.extensions.attachments)
    for item in given
        name, extension = item isa Pair ? item : (nothing, item)
        require_method(extension)
        foreach(holder -> attach!(extensions, extension, holder), holders(network, name, extension))
    end
    return with_additions(network, extensions, network.correction)
end

function holders(network::Network, name, @nospecialize(extension::Extension))::UnitRange{Int}
    is_rule = extension isa DispatchRule
    if isnothing(name)
        return extension isa Term ?
            (0:0) :
            (1:length(is_rule ? network.services : network.replicas))
    end
    is_rule || return replicas_named(network, name)
    service = findfirst(==(name), network.service_names)
    isnothing(service) || return service:service
    throw(ArgumentError("there is no service named \"$name\""))
end

function replicas_named(network::Network, name)::UnitRange{Int}
    service = findfirst(==(name), network.service_names)
    isnothing(service) || return network.services[service]
    replica = findfirst(replica -> replica.name == name, network.replicas)
    isnothing(replica) || return replica:replica
    throw(ArgumentError("there is no service or replica named \"$name\""))
end

"Pairs of a holder's name, or `nothing`, and an extension with the setting's parameters."
function named_extensions(network::Network, setting::Setting = Setting(network))
    return map(network.extensions.attachments, setting.extensions) do (; holder), one
        holder == 0 && return nothing => one
        return (
            one isa DispatchRule ? network.service_names[holder] : network.replicas[holder].name
        ) =>
            one
    end
end

function with_additions(network::Network, extensions::Extensions, correction)
    plain = ntuple(i -> getfield(network, i), Val(fieldcount(Network) - 2))
    return Network(plain..., extensions, correction)
end

"Whether a term or a learned correction leaves the stationary point without a closed form."
has_dynamics(network::Network) = !isempty(network.extensions.terms) ||
    !isnothing(network.correction)

# The core reaches an extension through `invokelatest` alone. A call that the compiler could follow
# would make each new method throw the compiled core away.
function held(setting::Setting, by_replica::Vector{Int}, replica::Int)
    return by_replica[replica] == 0 ? nothing : setting.extensions[by_replica[replica]]
end

law_of(network::Network, setting::Setting, r::Int) = held(setting, network.extensions.laws, r)

"The same law with no derivatives in its fields."
function plain_law(network::Network, setting::Setting, replica::Int)
    (; extension, fields, before) = network.extensions.attachments[network.extensions.laws[replica]]
    count = sum(i -> length(getfield(extension, i))::Int, fields; init = 0)
    return with_parameters(extension, fields, primals(setting.parameters[before .+ (1:count)]), 0)
end
