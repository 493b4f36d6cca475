# The derivatives of one latency figure by every weight, stretch and wait, in one backward sweep for
# each node of the Laplace inversion. Forward mode needs a pass for every few replicas instead.
#
# A quantile is linear in the transform F:
#
#     d quantile = d Surv / density = -Σ_k c_k Re(dF(s_k) / s_k) / density

"Sums of derivatives by the like fields of a `Latency`, and scratch space."
struct Adjoint
    weights::Vector{Float64}
    stretch::Vector{Float64}
    wait_chance::Vector{Float64}
    wait_time::Vector{Float64}
    of_transform::Vector{ComplexF64}
    factors::Vector{ComplexF64} # by step
    later::Vector{ComplexF64}
end

"A quantile, and its derivatives. Shares are not normalised again here."
function latency_adjoint(latency::Latency{Float64}, level::Float64; entry::Int = 0)
    sums = map(zero, (latency.weights, latency.stretch, latency.wait_chance, latency.wait_time))
    adjoint = Adjoint(sums..., zero(latency.transforms), ComplexF64[], ComplexF64[])
    t = latency_quantile(latency, level; entry)
    _, density, terms = invert_laplace(transform_of(latency, entry), t)
    scale = -exp(DAMPING / 2) / t / max(density, 1.0e-9 / t)
    for k in 0:(terms + length(FADE) - 1)
        s = euler_node(k, t)
        sweep_back!(adjoint, latency, entry, s, scale * euler_weight(k, terms) * reciprocal(s))
    end
    return t, adjoint
end

# On a tape, this sweep takes the place of thousands of operations.
function latency_quantile(latency::Latency{Traced}, level::Real; entry::Int = 0)
    0 < level < 1 || throw(ArgumentError("a quantile level must lie between 0 and 1"))
    value, adjoint = latency_adjoint(without_derivatives(latency), Float64(level); entry)
    result = Traced(value)
    for field in (:weights, :stretch, :wait_chance, :wait_time)
        slopes, numbers = getfield(adjoint, field)::Vector{Float64},
            getfield(latency, field)::Vector{Traced}
        for (slope, x) in zip(slopes, numbers)
            result = chain(value, 1.0, result, slope, x)
        end
    end
    return result
end

"Add the real part of `seed` times the derivatives of the transform at `s`."
function sweep_back!(adjoint::Adjoint, latency::Latency, entry::Int, s::ComplexF64, seed)
    (; network), (; of_transform, factors, later) = latency, adjoint
    laplace(latency, entry, s)
    fill!(of_transform, 0)
    for (number, source) in enumerate(network.entries)
        share = entry == 0 ? source.share : Float64(entry == number)
        spread_back!(adjoint, latency, source.route, nothing, 0, share * seed)
    end
    for index in Iterators.reverse(network.callees_first)
        (; replicas, offset, steps) = network.routes[index]
        resize!(factors, length(steps)), resize!(later, length(steps))
        for (i, replica) in enumerate(replicas)
            product = 1.0 + 0.0im
            for n in length(steps):-1:1
                later[n], factors[n] = product, step_transform(latency, steps[n], i, replica, s)
                product *= factors[n]
            end
            workers, earlier = network.workers[replica], of_transform[offset + i]
            wait_back!(adjoint, latency, workers, s, earlier * product)
            earlier = after_wait(latency, workers, s, earlier)
            for (n, step) in enumerate(steps)
                step_back!(adjoint, latency, step, i, replica, s, earlier * later[n])
                earlier *= factors[n]
            end
        end
    end
end

function step_back!(adjoint::Adjoint, latency::Latency, step::Step, i, replica, s, seed)
    if step.kind == COMPUTE
        _, slope = laplace_with_slope(step.work[i], s, latency.stretch[replica])
        adjoint.stretch[replica] += real(seed * slope)
    end
    step.kind == ASYNC && return
    for branch in step.branches
        (; rounds, dependency), connections = branch, branch.connections[i]
        branch.callee == connections == dependency == 0 && continue
        once = length(rounds) > 2 ? call_transform(latency, branch, i, s) : 0.0im
        slope = 0.0im
        for n in (length(rounds) - 1):-1:1
            slope = slope * once + n * rounds[n + 1]
        end
        slope *= step.kind == PARALLEL ? seed * latency.critical[branch.number] : seed
        if connections > 0 || dependency > 0
            served = slope * served_transform(latency, branch, i)
            wait_back!(adjoint, latency, connections, s, after_wait(latency, dependency, s, served))
            wait_back!(adjoint, latency, dependency, s, after_wait(latency, connections, s, served))
        end
        branch.callee == 0 && continue
        slope = after_wait(latency, connections, s, slope)
        spread_back!(adjoint, latency, branch.callee, branch.links, i, slope)
    end
end

@inline function wait_back!(adjoint::Adjoint, latency::Latency, semaphore::Int, s, seed)
    semaphore == 0 && return
    waited = reciprocal(latency.wait_time[semaphore] * s + 1.0)
    adjoint.wait_chance[semaphore] += real(seed * (waited - 1.0))
    adjoint.wait_time[semaphore] -= real(seed * s * waited^2) * latency.wait_chance[semaphore]
    return
end

"Back through a balancer, to the replicas of a route."
@inline function spread_back!(adjoint::Adjoint, latency::Latency, index, links, caller, seed)
    (; replicas, offset) = latency.network.routes[index]
    for (i, replica) in enumerate(replicas)
        link = isnothing(links) ? 0 : links[i, caller]
        arrived = link == 0 ? seed : seed * round_trip(latency.delay_transforms[link])
        adjoint.of_transform[offset + i] += arrived * latency.weights[replica]
        adjoint.weights[replica] += real(arrived * latency.transforms[offset + i])
    end
end
