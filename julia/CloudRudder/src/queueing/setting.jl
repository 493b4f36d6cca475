"""
    Setting(network; rate, weights, cores, smoothing, speed, parameters)
    Setting(network, setting; ...)

The numbers that a what-if question may change, in any number type. `rate` is the total over the
entries. `parameters` has the generic fields of the network's extensions, in the order in which
[`extend`](@ref) got them. The others are vectors by replica, and weights are normalised within each
service. What is left out stays as the network describes it, or as in `setting`.
"""
struct Setting{T <: Real}
    rate::T
    weights::Vector{T}
    cores::Vector{T}
    smoothing::Vector{T}
    speed::Vector{T}
    parameters::Vector{T}
    extensions::Vector{Any} # with those parameters
end

function Setting(
    network::Network;
    rate = network.rate,
    weights = [replica.weight for replica in network.replicas],
    cores = [replica.cores for replica in network.replicas],
    smoothing = [replica.smoothing for replica in network.replicas],
    speed = [replica.speed for replica in network.replicas],
    parameters = network.extensions.parameters,
)
    columns = (weights, cores, smoothing, speed)
    all(column -> length(column) == length(network.replicas), columns) ||
        throw(DimensionMismatch("a setting needs one value per replica"))
    return unpack_setting(network, vcat(rate, map(numbers, (columns..., parameters))...))
end

function Setting(network::Network, base::Setting; fields...)
    (; rate, weights, cores, smoothing, speed, parameters) = base
    return Setting(network; rate, weights, cores, smoothing, speed, parameters, fields...)
end

"A vector of one type that is at least Float64, from any list of numbers, such as one of Python's."
numbers(list::AbstractVector{T}) where {T <: Real} = convert(Vector{promote_type(Float64, T)}, list)
numbers(list) = collect(mapreduce(typeof, promote_type, list; init = Float64), list)

"""
    pack(setting) -> Vector

The rate; the weights, cores, smoothing and speed of every replica; and the parameters.
[`unpack_setting`](@ref) is its inverse.
"""
function pack(setting::Setting{T}) where {T}
    (; rate, weights, cores, smoothing, speed, parameters) = setting
    return append!(T[rate], weights, cores, smoothing, speed, parameters)
end

setting_width(network::Network) = 1 +
    4length(network.replicas) +
    length(network.extensions.parameters)

"""
    unpack_setting(network, packed) -> Setting

The setting that [`pack`](@ref) gave this vector for, in the vector's number type.
"""
unpack_setting(network::Network, packed) = setting_of(network, numbers(packed))

function setting_of(network::Network, packed::Vector{T}) where {T}
    n, width = length(network.replicas), setting_width(network)
    length(packed) == width ||
        throw(DimensionMismatch("a setting holds $(length(packed)) values, not $width"))
    column(i) = packed[(2 + (i - 1) * n):(1 + i * n)]
    shares, parameters = normalise!(column(1), network), packed[(2 + 4n):end]
    extensions = isempty(network.extensions.attachments) ?
        Any[] :
        invokelatest(bind, network.extensions, parameters)::Vector{Any}
    return Setting{T}(packed[1], shares, column(2), column(3), column(4), parameters, extensions)
end

function normalise!(weights::Vector, network::Network)
    for replicas in network.services
        shares = view(weights, replicas)
        total = sum(shares)
        total > 0 && all(>=(0), shares) ||
            throw(ArgumentError("a service's weights must be at least 0, and not all 0"))
        for i in eachindex(shares)
            shares[i] /= total
        end
    end
    return weights
end
