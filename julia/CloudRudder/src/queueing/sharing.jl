# Processor sharing. With n requests on k cores each runs at speed min(1, k/n). The fluid model
# puts a smooth function of the mean population x in its place,
#
#     g(x) = (1 + (x/k)^z)^(-1/z),
#
# and at utilisation ρ = x g / k this is  g = (1 - ρ^z)^(1/z).

const SMOOTHING_RANGE = (1.0, 5.0)

"x^z for z ≥ 1. At 0, the general rule's second derivatives are NaN, and a stiff solver takes those."
@inline function power(x, z)
    primal(x) > 0 && return x^z
    origin = first(promote(x, z))
    return primal(z) == 1 || isnan(origin) ? origin : zero(origin)
end

"The share of a core that a request gets when `population` requests are present on average."
function share_at_population(population, cores, smoothing)
    crowding = max(population, zero(population)) / cores
    return (1 + power(crowding, smoothing))^(-1 / smoothing)
end

share_at_utilization(utilization, smoothing) = (1 - power(utilization, smoothing))^(1 / smoothing)

"""
    fit_smoothing(population, utilization, cores, law = nothing)

The smoothing z, between 1 and 5, at which the fluid model holds `population` requests at this
part of its cores' work, under a [`ShareLaw`](@ref) if one is given.
"""
function fit_smoothing(population, utilization, cores, @nospecialize(law = nothing))
    low, high = SMOOTHING_RANGE
    for _ in 1:50
        z = (low + high) / 2
        too_idle = population * share_under(law, promote(population, cores, z)...) <
            utilization * cores
        too_idle ? (low = z) : (high = z)
    end
    return (low + high) / 2
end

"""
The smoothing to use without a measurement: the one that gives the exact mean population of a
processor-sharing queue with Poisson arrivals at 70% utilisation.
"""
function poisson_smoothing(cores)
    cores > 100 && return last(SMOOTHING_RANGE)
    utilization = 0.7
    odds, total, population = 1.0, 1.0, 0.0
    for n in 1:400
        odds *= utilization * cores / min(n, cores)
        total += odds
        population += n * odds
    end
    return fit_smoothing(population / total, utilization, cores)
end
