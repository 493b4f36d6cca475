# Entry points of the search for weights.

"A replica's requests in flight, and how it stretches work if queueing is raised to `emphasis`."
function crowding(busy_at_unit_speed, cores, smoothing, speed, emphasis::Float64)
    load = busy_at_unit_speed / speed
    share = share_at_utilization(load / cores, smoothing)
    return load / share, exp(-emphasis * log(share)) / speed
end

"""
`answers` at the stationary point, by the adjoint and with the simulator's corrections. `query` is
triples of an entry, a level and an emphasis, and `critical` is by branch, or empty. Unless `slopes`
is empty it gets rows of derivatives by the whole setting: one for the sum of `prices` times the
requests in flight, and one for each question.
"""
function steer(handle, packed, query, critical, prices, values, slopes)
    network = OBJECTS[handle]::Network
    setting, n = unpack_setting(network, packed), length(network.replicas)
    deliver!(values, append!(answers(network, setting, [Inf]), fill(Inf, length(query) ÷ 3)))
    all(r -> values[r] < 1, 1:n) || return 0
    unit(value, lane) = Dual(value, ntuple(l -> Float64(l == lane), Val(LANES)))
    in_flight, stretch = Vector{Dual{LANES}}(undef, n), Vector{Dual{LANES}}(undef, n)
    plain, width = zeros(n), length(packed)
    for question in 1:(length(query) ÷ 3)
        entry, level, emphasis = Int(query[3question - 2]), query[3question - 1], query[3question]
        for r in 1:n
            in_flight[r], stretch[r] = crowding(
                unit(setting.rate * setting.weights[r] * network.demand[r], 1),
                unit(setting.cores[r], 2),
                unit(setting.smoothing[r], 3),
                unit(setting.speed[r], 4),
                emphasis,
            )
            plain[r] = stretch[r].value
        end
        latency = stretched_latency(network, setting.weights, plain, critical)
        if isempty(slopes)
            values[2n + 1 + question] = latency_figure(latency, entry, level)
            continue
        end
        values[2n + 1 + question], by_weight, by_stretch = latency_adjoint(latency, level; entry)
        row = chain_to_setting(network, setting, by_weight, by_stretch, stretch)
        copyto!(slopes, question * width + 1, row, 1, width)
    end
    isempty(slopes) ||
        copyto!(
            slopes,
            1,
            chain_to_setting(network, setting, zeros(n), prices, in_flight),
            1,
            width,
        )
    return 0
end

"The derivatives by a packed setting of what has these by the weights and by each of `inner`."
function chain_to_setting(network::Network, setting::Setting, by_weight, by_inner, inner)
    n = length(network.replicas)
    row = zeros(1 + 4n)
    for replicas in network.services
        mean = 0.0
        for r in replicas
            by_load = by_inner[r] * inner[r].partials[1] * network.demand[r]
            row[1] += by_load * setting.weights[r]
            row[1 + r] = by_weight[r] + by_load * setting.rate
            mean += setting.weights[r] * row[1 + r]
            for lane in 2:4
                row[1 + (lane - 1) * n + r] = by_inner[r] * inner[r].partials[lane]
            end
        end
        for r in replicas
            row[1 + r] -= mean # weights are normalised
        end
    end
    return row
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
