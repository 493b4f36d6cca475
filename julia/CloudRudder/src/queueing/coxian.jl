# A Coxian time starts in phase 1. Phase i lasts Exp(μ_i); then it advances with probability p_i
# or ends. Its Laplace transform is L_1, where
#
#     L_i(s) = μ_i / (μ_i + s) · (1 - p_i + p_i L_{i+1}(s))

"""
    Coxian(rates, advance, samples = [])

A phase-type distribution of a time. `advance[i]` is the probability of going on from phase `i`,
so it is one shorter than `rates`. The simulator draws from `samples` instead, if there are any.
"""
struct Coxian
    rates::Vector{Float64}
    advance::Vector{Float64}
    samples::Vector{Float64}
    means::Vector{Float64} # of the phases

    function Coxian(rates, advance, samples = Float64[])
        length(advance) == length(rates) - 1 ||
            throw(ArgumentError("advance must be one shorter than rates"))
        all(rate -> 0 < rate < Inf, rates) || throw(ArgumentError("rates must be positive"))
        all(p -> 0 <= p <= 1, advance) || throw(ArgumentError("advance must lie in [0, 1]"))
        return new(rates, advance, samples, Float64[inv(rate) for rate in rates])
    end
end

"""
    erlang(phases, mean)

The sum of `phases` equal exponential times, with this overall mean.
"""
erlang(phases::Integer, mean::Real) = Coxian(fill(phases / mean, phases), ones(phases - 1))

function mean_time(time::Coxian)
    remaining = inv(last(time.rates))
    for i in reverse(eachindex(time.advance))
        remaining = inv(time.rates[i]) + time.advance[i] * remaining
    end
    return remaining
end

@inline function laplace(time::Coxian, s::Complex)
    (; rates, advance) = time
    value = last(rates) * reciprocal(last(rates) + s)
    @inbounds for i in reverse(eachindex(advance))
        value = rates[i] * reciprocal(rates[i] + s) * (1 - advance[i] + advance[i] * value)
    end
    return value
end

"The transform of `stretch` times the time."
laplace(time::Coxian, s::ComplexF64, stretch::Real) = laplace(time, s * stretch)

# The same, several times faster than carrying every derivative through every phase.
@inline function laplace(time::Coxian, s::ComplexF64, stretch::Dual)
    value, slope = laplace_with_slope(time, s, stretch.value)
    return Complex(
        chain(real(value), real(slope), stretch),
        chain(imag(value), imag(slope), stretch),
    )
end

"The same, and its derivative by `stretch`."
@inline function laplace_with_slope(time::Coxian, s::ComplexF64, stretch::Float64)
    (; rates, advance) = time
    value, slope = 1.0 + 0.0im, 0.0im
    @inbounds for i in reverse(eachindex(rates))
        onward = i < length(rates) ? advance[i] : 0.0
        pole = reciprocal(rates[i] + s * stretch)
        value = rates[i] * pole * (1 - onward + onward * value)
        slope = pole * (rates[i] * onward * slope - s * value)
    end
    return value, slope
end
