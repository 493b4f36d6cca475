"ForwardDiff's numbers in a `Setting`. The core needs only their value, for branches and steps."
module CloudRudderForwardDiffExt

import CloudRudder: forward_jacobian, magnitude, primal
import ForwardDiff

primal(x::ForwardDiff.Dual) = primal(ForwardDiff.value(x))

function magnitude(x::ForwardDiff.Dual)
    return magnitude(ForwardDiff.value(x)) +
        0.01 * sum(magnitude, ForwardDiff.partials(x); init = 0.0)
end

function forward_jacobian(f, x::Vector{Float64}; wrt)
    of_part(part) = f(setindex!(collect(eltype(part), x), part, wrt))
    # Padded to one width, so that the core is compiled for one number type whatever the model.
    padded(part) = of_part(part[eachindex(wrt)])
    part = [x[wrt]; zeros(max(4 - length(wrt), 0))]
    config = ForwardDiff.JacobianConfig(padded, part, ForwardDiff.Chunk{4}())
    return f(x), ForwardDiff.jacobian(padded, part, config)[:, eachindex(wrt)]
end

end
