# Entry points of the search for weights.

"""
`answers` at the stationary point, with the simulator's corrections. `query` is triples of an entry,
a level and the power to which queueing is raised, and `critical` is by branch, or empty.
"""
function corrected_answers(network::Network, setting::Setting{T}, query, critical) where {T}
    questions = Float64[Inf]
    if has_dynamics(network)
        # no simulation corrects such a model
        append!(questions, (query[i] for i in eachindex(query) if i % 3 != 0))
        return answers(network, setting, questions)
    end
    values, point = answers(network, setting, questions), closed_form(network, setting)
    is_stable(point) || return append!(values, fill(T(Inf), length(query) ÷ 3))
    plain = stretches(network, setting, point.in_flight)
    for i in 1:3:length(query)
        stretch = T[
            (one * speed)^query[i + 2] / speed
            for (one, speed) in zip(plain, setting.speed)
        ]
        latency = waiting_latency(network, setting, stretch, critical)
        push!(values, latency_figure(latency, Int(query[i]), query[i + 1]))
    end
    return values
end

"""
`corrected_answers`. Unless `slopes` is empty it gets rows of derivatives by the setting: one for the
sum of `prices` times the requests in flight, and one for each question.
"""
function steer(handle, packed, query, critical, prices, values, slopes)
    network = OBJECTS[handle]::Network
    ask(x) = corrected_answers(network, unpack_setting(network, x), query, critical)
    isempty(slopes) && return deliver!(values, ask(packed))
    return pullback(ask, packed) do found, back
        deliver!(values, found)
        all(isfinite, found) || return 0
        n, before = length(prices), length(found) - length(query) ÷ 3
        rows = back(copyto!(zero(found), n + 1, prices, 1, n))
        for position in (before + 1):length(found)
            append!(rows, back(setindex!(zero(found), 1.0, position)))
        end
        return deliver!(slopes, rows)
    end
end

"See `SeparableStep`. `vectors` holds the gradient, the curvature and both bounds."
function separable_step(_, vectors, group_ends, levels, slopes, penalty, step, multipliers)
    n = length(step)
    part(i) = vectors[((i - 1) * n + 1):(i * n)]
    rows = copyto!(zeros(n, length(levels)), expect_length(slopes, n * length(levels)))
    problem = SeparableStep(part(1), part(2), part(3), part(4), group_ends, levels, rows)
    best, duals = solve(problem, only(penalty))
    deliver!(step, best)
    return deliver!(multipliers, duals)
end
