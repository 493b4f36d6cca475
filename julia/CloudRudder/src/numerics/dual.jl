# Forward-mode differentiation:  f(a + b ε) = f(a) + f'(a) b ε,  for N values of b at once.

struct Dual{N} <: Tracked
    value::Float64
    partials::NTuple{N, Float64}
end

Dual{N}(x::Real) where {N} = Dual{N}(Float64(x), ntuple(_ -> 0.0, Val(N)))
Dual{N}(x::Dual{N}) where {N} = x
Base.promote_rule(::Type{Dual{N}}, ::Type{<:Real}) where {N} = Dual{N}

# Derivatives count in step control, but may be a hundred times less precise.
@inline magnitude(x::Dual) = abs(x.value) + 0.01 * +(map(abs, x.partials)...)

@inline chain(value, slope, x::Dual) = Dual(value, map(p -> slope * p, x.partials))
@inline function chain(value, da, a::Dual, db, b::Dual)
    return Dual(value, map((p, q) -> muladd(da, p, db * q), a.partials, b.partials))
end

"Derivatives carried per pass. One fixed width means that everything is compiled once."
const LANES = 4

"A number whose derivative is 1 in this lane."
unit(value::Float64, lane::Int) = Dual(value, ntuple(l -> Float64(l == lane), Val(LANES)))

"""
    jacobian(f, x; wrt = eachindex(x)) -> (y, J)

The vector `y = f(x)` and its exact derivatives `J[i, j] = ∂y[i] / ∂x[wrt[j]]`.
"""
function jacobian(f::F, x::AbstractVector; wrt = eachindex(x)) where {F}
    y, slopes = Float64[], Matrix{Float64}(undef, 0, 0)
    for offset in 0:LANES:max(length(wrt) - 1, 0)
        lanes = 1:min(LANES, length(wrt) - offset)
        seeded = Dual{LANES}[value for value in x]
        for lane in lanes
            i = wrt[offset + lane]
            seeded[i] = unit(Float64(x[i]), lane)
        end
        result = f(seeded)
        offset == 0 && ((y, slopes) = (zeros(length(result)), zeros(length(result), length(wrt))))
        for (i, number) in enumerate(result)
            y[i] = number.value
            for lane in lanes
                slopes[i, offset + lane] = number.partials[lane]
            end
        end
    end
    return y, slopes
end

"""
    derivative(f, x)

The exact derivative at `x` of a function from a number to a number.
"""
derivative(f, x::Real) = only(Dual{1}(f(Dual(Float64(x), (1.0,)))).partials)
