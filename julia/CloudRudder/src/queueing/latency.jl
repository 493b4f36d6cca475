# The latency of a request when every replica gives it the average processor share g.
#
# Times in sequence multiply their Laplace transforms and alternatives mix them, so one sweep from
# the leaves gives the transform F of every endpoint on every replica:
#
#     compute    L_work(s / (g · speed))
#     a slot     W(s) = 1 - chance + chance / (1 + s · wait)
#     one call   C(s) = W_connection(s) Σ_r weight_r · L_link(s)² · W_worker,r(s) · F_r(s)
#     n calls    Σ_n P(n) C(s)^n
#     parallel   Σ_b P(b is the last to answer) C_b(s)^rounds
#
# Unless a simulation has measured those chances, the last is the call with the longest mean.
# This equals the phase-type distribution (Aβ)' exp(diag(g) W t) 1 without building W.

"""
    Latency(network, setting = Setting(network), in_flight = stationary(...).in_flight)

The latency distribution while `in_flight` requests are at the replicas. Ask it for
[`mean_latency`](@ref), [`survival`](@ref) or [`latency_quantile`](@ref). It holds scratch space,
so give each thread its own.
"""
struct Latency{T}
    network::Network
    weights::Vector{T}
    stretch::Vector{T}        # by replica: seconds that one second of work takes
    means::Vector{T}          # by endpoint and replica, without the wait for a worker
    critical::Vector{Float64} # by branch: the chance that its parallel step ends with it
    wait_chance::Vector{T}    # by semaphore
    wait_time::Vector{T}      # the mean for those that wait
    transforms::Vector{Complex{T}}
    delay_transforms::Vector{ComplexF64}
end

function Latency(
    network::Network,
    setting::Setting = Setting(network),
    in_flight::AbstractVector = stationary(network, setting).in_flight,
)
    return waiting_latency(network, setting, stretches(network, setting, in_flight))
end

"By replica: the seconds that one second of work takes."
function stretches(network::Network, given::Setting{T}, in_flight::AbstractVector) where {T}
    setting = with_usable_cores(network, given)
    (; cores, smoothing, speed), stretch = setting, map(inv, setting.speed)
    for r in eachindex(stretch)
        never_shares(network, setting, r) && continue
        share = share_under(law_of(network, setting, r), T(in_flight[r]), cores[r], smoothing[r])
        stretch[r] = inv(share * speed[r])
    end
    return stretch
end

"`measured` is by branch, and in proportion to how often it held up its parallel step."
function stretched_latency(
    network::Network,
    weights::Vector{T},
    stretch::Vector{T},
    measured::Vector{Float64} = Float64[],
) where {T}
    latency = Latency{T}(
        network,
        weights,
        stretch,
        zeros(T, table_length(network)),
        zeros(network.branch_count),
        zeros(T, length(network.semaphores)),
        zeros(T, length(network.semaphores)),
        Vector{Complex{T}}(undef, table_length(network)),
        Vector{ComplexF64}(undef, length(network.delays)),
    )
    return find_means!(latency, measured)
end

function find_means!(latency::Latency{T}, measured::Vector{Float64}) where {T}
    (; network) = latency
    fill!(latency.means, zero(T))
    for index in network.callees_first
        route = network.routes[index]
        for step in route.steps
            if step.kind == PARALLEL
                isempty(measured) ?
                    rank_branches!(latency, route, step) :
                    share_branches!(latency, step, measured)
            end
            for (i, replica) in enumerate(route.replicas)
                latency.means[route.offset + i] += step_mean(latency, step, i, replica)
            end
        end
    end
    return latency
end

function shortest_first(latency::Latency, route::Route, step::Step)
    means = zeros(length(step.branches))
    for (b, branch) in enumerate(step.branches), (i, replica) in enumerate(route.replicas)
        once = primal(latency.weights[replica] * call_mean(latency, branch, i))
        means[b] += mean_count(branch.rounds) * once
    end
    return step.branches[ranking(means)]
end

function rank_branches!(latency::Latency, route::Route, step::Step)
    none_longer = 1.0
    for branch in Iterators.reverse(shortest_first(latency, route, step))
        latency.critical[branch.number] = none_longer * chance_of_any(branch)
        none_longer *= 1 - chance_of_any(branch)
    end
end

function share_branches!(latency::Latency, step::Step, measured::Vector{Float64})
    none, total = 1.0, floatmin()
    for branch in step.branches
        none *= 1 - chance_of_any(branch)
        total += measured[branch.number]
    end
    for branch in step.branches
        latency.critical[branch.number] = (1 - none) * measured[branch.number] / total
    end
end

function mean_wait(latency::Latency{T}, semaphore::Int) where {T}
    return semaphore == 0 ? zero(T) : latency.wait_chance[semaphore] * latency.wait_time[semaphore]
end

@inline function wait_transform(latency::Latency, semaphore::Int, s::ComplexF64)
    chance, time = latency.wait_chance[semaphore], latency.wait_time[semaphore]
    return chance * reciprocal(time * s + 1.0) + (1.0 - chance)
end

"`transform`, after the wait for this semaphore if there is one."
@inline function after_wait(latency::Latency, semaphore::Int, s::ComplexF64, transform)
    return semaphore == 0 ? transform : transform * wait_transform(latency, semaphore, s)
end

"The mean time from reaching one of a route's replicas to leaving it."
function route_mean(latency::Latency{T}, index::Int) where {T}
    (; network, weights, means), total = latency, zero(T)
    (; replicas, offset) = network.routes[index]
    for (i, r) in enumerate(replicas)
        total += weights[r] * (means[offset + i] + mean_wait(latency, network.workers[r]))
    end
    return total
end

function route_transform(latency::Latency{T}, index::Int) where {T}
    route, total = latency.network.routes[index], zero(Complex{T})
    for (i, replica) in enumerate(route.replicas)
        total += latency.weights[replica] * latency.transforms[route.offset + i]
    end
    return total
end

"The mean time of a call that has its connection."
function connected_mean(latency::Latency, branch::Branch, caller::Int)
    delay = mean_delay(latency.network, latency.weights, branch, caller)
    branch.callee == 0 && return delay + mean_wait(latency, branch.dependency)
    return delay + route_mean(latency, branch.callee)
end

function call_mean(latency::Latency, branch::Branch, caller::Int)
    return connected_mean(latency, branch, caller) + mean_wait(latency, branch.connections[caller])
end

function step_mean(latency::Latency{T}, step::Step, i::Int, replica::Int) where {T}
    step.kind == COMPUTE && return mean_time(step.work[i]) * latency.stretch[replica]
    total = zero(T)
    if step.kind == SEQUENTIAL
        branch = only(step.branches)
        total += mean_count(branch) * call_mean(latency, branch, i)
    elseif step.kind == PARALLEL
        for branch in step.branches
            calls = latency.critical[branch.number] * mean_count(branch.rounds)
            total += calls * call_mean(latency, branch, i)
        end
    end
    return total
end

round_trip(one_way::ComplexF64) = one_way * one_way

@inline function call_transform(latency::Latency, branch::Branch, caller::Int, s::ComplexF64)
    served = after_wait(latency, branch.dependency, s, served_transform(latency, branch, caller))
    return after_wait(latency, @inbounds(branch.connections[caller]), s, served)
end

"Of a call, less its waits for a connection and for a dependency's slot."
@inline function served_transform(latency::Latency{T}, branch::Branch, caller::Int) where {T}
    (; network, weights, transforms, delay_transforms) = latency
    branch.callee == 0 && return Complex{T}(delay_transforms[branch.delay])
    callee, total = network.routes[branch.callee], zero(Complex{T})
    @inbounds for (i, replica) in enumerate(callee.replicas)
        link, served = branch.links[i, caller], weights[replica] * transforms[callee.offset + i]
        total += link == 0 ? served : @inline(served * round_trip(delay_transforms[link]))
    end
    return total
end

@inline function step_transform(latency::Latency{T}, step::Step, i, replica, s) where {T}
    step.kind == COMPUTE && return laplace(step.work[i], s, latency.stretch[replica])
    if step.kind == SEQUENTIAL
        branch = only(step.branches)
        return repeated(call_transform(latency, branch, i, s), branch.counts)
    end
    total = one(Complex{T})
    step.kind == ASYNC && return total
    for branch in step.branches
        once = call_transform(latency, branch, i, s)
        slowest = length(branch.rounds) > 2 ? repeated(once, branch.rounds) : once
        total += latency.critical[branch.number] * (slowest - 1.0)
    end
    return total
end

"Σ P(n) once^n, by Horner's rule."
@inline function repeated(once::Complex, counts::Vector{Float64})
    length(counts) == 1 && return one(once)
    total = counts[end] * once + counts[end - 1]
    for n in (length(counts) - 2):-1:1
        total = total * once + counts[n]
    end
    return total
end

function laplace(latency::Latency{T}, entry::Int, s::ComplexF64) where {T}
    (; network, transforms, delay_transforms) = latency
    for (i, delay) in enumerate(network.delays)
        delay_transforms[i] = laplace(delay, s)
    end
    for index in network.callees_first
        route = network.routes[index]
        for (i, replica) in enumerate(route.replicas)
            total = one(Complex{T})
            for (n, step) in enumerate(route.steps)
                factor = step_transform(latency, step, i, replica, s)
                total = n == 1 ? factor : @inline(total * factor)
            end
            transforms[route.offset + i] = after_wait(latency, network.workers[replica], s, total)
        end
    end
    return over_entries(route_transform, latency, entry)
end

transform_of(latency::Latency, entry::Int) = s -> laplace(latency, entry, s)

function over_entries(of_route::F, latency::Latency, entry::Int) where {F}
    (; entries) = latency.network
    entry == 0 || return of_route(latency, entries[entry].route)
    return sum(source -> source.share * of_route(latency, source.route), entries)
end

"""
    mean_latency(latency; entry = 0)

The mean latency of one entry, or of all together for `entry = 0`.
"""
mean_latency(latency::Latency; entry::Int = 0) = over_entries(route_mean, latency, entry)

"""
    survival(latency, t; entry = 0)

The probability that a request takes longer than `t`, to about 1e-6.
"""
function survival(latency::Latency{T}, t::Real; entry::Int = 0) where {T}
    t > 1.0e-100 || return one(T)
    t < 1.0e100 || return zero(T)
    tail, _ = invert_laplace(transform_of(latency, entry), Float64(t))
    return clamp(tail, zero(T), one(T))
end

"""
    latency_quantile(latency, level; entry = 0)

The time within which the fraction `level` of requests finish.
"""
function latency_quantile(latency::Latency, level::Real; entry::Int = 0)
    0 < level < 1 || throw(ArgumentError("a quantile level must lie between 0 and 1"))
    plain, tail = without_derivatives(latency), 1.0 - level
    root = invert_survival(transform_of(plain, entry), tail, quantile_guess(plain, entry, tail))
    # One more Newton step, in the caller's number type, differentiates the root implicitly.
    above, density = invert_laplace(transform_of(latency, entry), root)
    excess = above - tail
    # Between two far-apart modes the density vanishes, and the step would leave the root.
    abs(primal(excess)) < 1.0e-4 * root * density || (excess -= primal(excess))
    return root + excess / max(density, 1.0e-9 / root)
end

"The sum of many stages has a narrow peak, and Newton's method finds no slope far from it."
function quantile_guess(latency::Latency{Float64}, entry::Int, tail::Float64)
    mean = mean_latency(latency; entry)
    # log F(s) ≈ -mean · s + variance · s² / 2, here at s = 0.1 / mean
    bend = log(abs(laplace(latency, entry, complex(0.1 / mean)))) + 0.1
    variation = bend > 0 ? sqrt(2bend) / 0.1 : 1.0
    return mean * (1 - 0.4min(2variation, 1.0) * (1 + log(tail)))
end

"A quantile, or the mean for the level 0."
function latency_figure(latency::Latency, entry::Int, level::Float64)
    return level == 0 ? mean_latency(latency; entry) : latency_quantile(latency, level; entry)
end

without_derivatives(latency::Latency{Float64}) = latency
function without_derivatives(latency::Latency)
    (; network, weights, stretch, means, critical, wait_chance, wait_time) = latency
    scratch = (zeros(ComplexF64, length(means)), similar(latency.delay_transforms))
    times = (primals(weights), primals(stretch), primals(means))
    return Latency(
        network,
        times...,
        critical,
        primals(wait_chance),
        primals(wait_time),
        scratch...,
    )
end
