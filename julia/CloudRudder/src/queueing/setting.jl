"""
    Setting(network; rate, weights, cores, smoothing, speed)

The numbers that a what-if question may change, in any number type. `rate` is the total over the
entries. The others are vectors by replica, and weights are normalised within each service. What
is left out stays as the network describes it.
"""
struct Setting{T <: Real}
    rate::T
    weights::Vector{T}
    cores::Vector{T}
    smoothing::Vector{T}
    speed::Vector{T}
end

function Setting(
    network::Network;
    rate = network.rate,
    weights = [replica.weight for replica in network.replicas],
    cores = [replica.cores for replica in network.replicas],
    smoothing = [replica.smoothing for replica in network.replicas],
    speed = [replica.speed for replica in network.replicas],
)
    columns = (weights, cores, smoothing, speed)
    all(column -> length(column) == length(network.replicas), columns) ||
        throw(DimensionMismatch("a setting needs one value per replica"))
    T = promote_type(Float64, typeof(rate), map(eltype, columns)...)
    shares = normalise!(collect(T, weights), network)
    return Setting{T}(rate, shares, cores, smoothing, speed)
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
