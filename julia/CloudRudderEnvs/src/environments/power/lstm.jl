# A small LSTM that predicts the next number of a series, and learns by Adam as the series goes on.
#
#     (i, f, o, g) = W [x; h; 1],   c = σ(f) c + σ(i) tanh(g),   h = σ(o) tanh(c),   y = v · [h; 1]

"`weights` are W by columns, and then v."
mutable struct Lstm
    const hidden::Int
    const weights::Vector{Float32}
    const gradient::Vector{Float32}
    const moments::Matrix{Float32}
    const inputs::Matrix{Float32} # [x; h; 1] of each step, and one more
    const gates::Matrix{Float32}
    const cells::Matrix{Float32}
    updates::Int
end

function Lstm(hidden::Int, steps::Int, random::Stream)
    weights = Float32[
        (2uniform!(random) - 1) / sqrt(hidden)
        for _ in 1:(4hidden * (hidden + 2) + hidden + 1)
    ]
    signals = (
        zeros(Float32, hidden + 2, steps + 1),
        zeros(Float32, 4hidden, steps),
        zeros(Float32, hidden, steps + 1),
    )
    return Lstm(hidden, weights, zero(weights), zeros(Float32, length(weights), 2), signals..., 0)
end

@inline squash(x::Float32) = @fastmath inv(1 + exp(-x))
@inline bend(x::Float32) = 2squash(2x) - 1

"From the last values of `series`, as many as it has steps."
function predict!(net::Lstm, series::Vector{Float32})
    (; hidden, weights, inputs, gates, cells), steps = net, size(net.gates, 2)
    inputs[end, :] .= 1
    for step in 1:steps
        inputs[1, step] = get(series, length(series) - steps + step, 0.0f0)
        gates[:, step] .= 0
        for column in 1:(hidden + 2)
            x, before = inputs[column, step], (column - 1) * 4hidden
            @inbounds @simd for row in 1:4hidden
                gates[row, step] += x * weights[before + row]
            end
        end
        for j in 1:hidden
            i, f, o = ntuple(
                k -> gates[(k - 1) * hidden + j, step] = squash(gates[(k - 1) * hidden + j, step]),
                Val(3),
            )
            g = gates[3hidden + j, step] = bend(gates[3hidden + j, step])
            cells[j, step + 1] = f * cells[j, step] + i * g
            inputs[1 + j, step + 1] = o * bend(cells[j, step + 1])
        end
    end
    return sum(j -> weights[end - hidden - 1 + j] * inputs[1 + j, end], 1:(hidden + 1))
end

"The gradient of the last prediction, times `slope`."
function pull_back!(net::Lstm, slope::Float32)
    (; hidden, weights, gradient, inputs, gates, cells), last = net,
        length(net.weights) - net.hidden - 1
    fill!(gradient, 0)
    gradient[(last + 1):end] .= slope .* view(inputs, 2:(hidden + 2), size(inputs, 2))
    by_output, by_cell, by_gate = slope * weights[(last + 1):(end - 1)],
        zeros(Float32, hidden),
        zeros(Float32, 4hidden)
    for step in size(gates, 2):-1:1
        for j in 1:hidden
            i, f, o, g = ntuple(k -> gates[(k - 1) * hidden + j, step], Val(4))
            bent = bend(cells[j, step + 1])
            own = by_cell[j] + by_output[j] * o * (1 - bent^2)
            by_gate[j], by_gate[hidden + j] = own * g * i * (1 - i),
                own * cells[j, step] * f * (1 - f)
            by_gate[2hidden + j], by_gate[3hidden + j] = by_output[j] * bent * o * (1 - o),
                own * i * (1 - g^2)
            by_cell[j] = own * f
        end
        for column in 1:(hidden + 2)
            x, before, total = inputs[column, step], (column - 1) * 4hidden, 0.0f0
            @inbounds @simd for row in 1:4hidden
                gradient[before + row] += x * by_gate[row]
                total += weights[before + row] * by_gate[row]
            end
            1 < column <= hidden + 1 && (by_output[column - 1] = total)
        end
    end
    return gradient
end

"One step on the squared error of the last prediction."
function learn!(net::Lstm, miss::Float32, rate::Float32 = 5.0f-3)
    (; weights, moments), gradient, updates = net, pull_back!(net, miss), (net.updates += 1)
    scale = rate * sqrt(1 - 0.999f0^updates) / (1 - 0.9f0^updates)
    for k in eachindex(weights)
        moments[k, 1] = 0.9f0 * moments[k, 1] + 0.1f0 * gradient[k]
        moments[k, 2] = 0.999f0 * moments[k, 2] + 0.001f0 * gradient[k]^2
        weights[k] -= scale * moments[k, 1] / (sqrt(moments[k, 2]) + 1.0f-8)
    end
end
