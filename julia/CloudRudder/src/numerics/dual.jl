# Forward-mode differentiation:  f(a + b ε) = f(a) + f'(a) b ε,  for N values of b at once.

struct Dual{N} <: Real
    value::Float64
    partials::NTuple{N, Float64}
end

Dual{N}(x::Real) where {N} = Dual{N}(Float64(x), ntuple(_ -> 0.0, Val(N)))
Dual{N}(x::Dual{N}) where {N} = x
Base.promote_rule(::Type{Dual{N}}, ::Type{<:Real}) where {N} = Dual{N}

"The number without its derivatives. Another differentiation package adds a method for its type."
primal(x::Real) = x
primal(x::Dual) = x.value

"The size that step control sees. Derivatives count, but may be a hundred times less precise."
magnitude(x::Real) = abs(primal(x))
@inline magnitude(x::Dual) = abs(x.value) + 0.01 * +(map(abs, x.partials)...)

"The chain rule: a result with this `value`, and these slopes with respect to its arguments."
@inline chain(value, slope, x::Dual) = Dual(value, map(p -> slope * p, x.partials))
@inline function chain(value, da, a::Dual, db, b::Dual)
    return Dual(value, map((p, q) -> muladd(da, p, db * q), a.partials, b.partials))
end

const Constant = Union{AbstractFloat, Signed}

@inline Base.:+(a::D, b::D) where {D <: Dual} = chain(a.value + b.value, 1.0, a, 1.0, b)
@inline Base.:-(a::D, b::D) where {D <: Dual} = chain(a.value - b.value, 1.0, a, -1.0, b)
@inline Base.:*(a::D, b::D) where {D <: Dual} = chain(a.value * b.value, b.value, a, a.value, b)
Base.:/(a::D, b::D) where {D <: Dual} = a * inv(b)
Base.:-(x::Dual) = chain(-x.value, -1.0, x)
Base.:+(a::Dual, b::Constant) = Dual(a.value + b, a.partials)
Base.:+(a::Constant, b::Dual) = b + a
Base.:*(a::Dual, b::Constant) = chain(a.value * b, Float64(b), a)
Base.:*(a::Constant, b::Dual) = b * a
Base.:/(a::Dual, b::Constant) = a * inv(b)
Base.inv(x::Dual) = (y = inv(x.value); chain(y, -y * y, x))
Base.exp(x::Dual) = (y = exp(x.value); chain(y, y, x))
Base.log(x::Dual) = chain(log(x.value), inv(x.value), x)
Base.sqrt(x::Dual) = (y = sqrt(x.value); chain(y, 0.5 / y, x))
Base.abs(x::Dual) = x.value < 0 ? -x : x
Base.float(x::Dual) = x

@inline function Base.:^(a::Dual{N}, b::Dual{N}) where {N}
    # An idle replica sits at a = 0, where the general slopes are 0/0 and 0 log 0.
    iszero(a.value) && return chain(a.value^b.value, b.value * a.value^(b.value - 1), a)
    logarithm = log(a.value)
    y = exp(b.value * logarithm)
    return chain(y, b.value * y / a.value, a, y * logarithm, b)
end

for comparison in (:<, :<=, :(==), :isless)
    @eval Base.$comparison(a::Dual{N}, b::Dual{N}) where {N} = $comparison(a.value, b.value)
end
Base.isfinite(x::Dual) = isfinite(x.value)

"Derivatives carried per pass. One fixed width means that everything is compiled once."
const LANES = 4

"""
    jacobian(f, x; wrt = eachindex(x)) -> (y, J)

The vector `y = f(x)` and its exact derivatives `J[i, j] = ∂y[i] / ∂x[wrt[j]]`.
"""
function jacobian(f::F, x::AbstractVector{<:Real}; wrt = eachindex(x)) where {F}
    y, slopes = Float64[], Matrix{Float64}(undef, 0, 0)
    for offset in 0:LANES:max(length(wrt) - 1, 0)
        lanes = 1:min(LANES, length(wrt) - offset)
        seeded = Dual{LANES}[value for value in x]
        for lane in lanes
            i = wrt[offset + lane]
            seeded[i] = Dual(Float64(x[i]), ntuple(l -> Float64(l == lane), Val(LANES)))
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
