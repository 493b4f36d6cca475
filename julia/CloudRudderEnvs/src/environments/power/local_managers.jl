# The local tier of `ClusterPower`. Each server's LSTM forecasts the gap to its next job from the last
# 35. That forecast, in bins, is the state in which `timeout_learning.jl` picks a timeout.
#
# A stay lasts until the server starts a job again, and nothing later depends on it. A server goes
# idle only a few times a day, so all of them share one table.

mutable struct LocalManager
    const predictor::Lstm
    const path::TdPath
    const gaps::Vector{Float32} # their logarithms, over break-even
    last_arrival::Float64
    forecast::Float32 # or NaN
    idle_since::Float64
    cost::Float64 # the server's, until then
end

struct LocalManagers
    own::Vector{LocalManager}
    table::TdTable
    break_even::Float64
    random::Stream
end

const LOCAL_TIMEOUTS, FORECAST_BINS, PAST_GAPS, LSTM_WIDTH = (0, 0.1, 0.2, 0.5, 1, 2),
    (-1, 0, 1),
    35,
    30

function LocalManagers(count::Int, break_even::Float64, random::Stream)
    own = [
        LocalManager(Lstm(LSTM_WIDTH, PAST_GAPS, random), TdPath(), [], 0, NaN, 0, 0)
        for _ in 1:count
    ]
    values = zeros(length(LOCAL_TIMEOUTS), length(FORECAST_BINS) + 1)
    # Undiscounted, in effect: a wake-up is no cheaper for coming late.
    return LocalManagers(
        own,
        TdTable(; values, discount_rate = 1.0e-9, least_rate = 0.002, exploration = 0.05),
        break_even,
        random,
    )
end

scaled_gap(managers::LocalManagers, seconds::Float64) = Float32(log(clamp(
    seconds / managers.break_even,
    0.01,
    100,
)))

function note_arrival!(managers::LocalManagers, number::Int, now::Float64)
    manager = managers.own[number]
    isnan(manager.forecast) ||
        learn!(manager.predictor, manager.forecast - scaled_gap(managers, now - manager.idle_since))
    length(push!(manager.gaps, scaled_gap(managers, now - manager.last_arrival))) > PAST_GAPS &&
        popfirst!(manager.gaps)
    manager.last_arrival, manager.forecast = now, NaN
end

function timeout!(managers::LocalManagers, number::Int, now::Float64, cost::Float64)
    manager = managers.own[number]
    manager.forecast, manager.idle_since, manager.cost = predict!(manager.predictor, manager.gaps),
        now,
        cost
    bin = 1 + count(<(manager.forecast), FORECAST_BINS)
    option = choose!(manager.path, managers.table, bin, length(LOCAL_TIMEOUTS), managers.random)
    return Float64(LOCAL_TIMEOUTS[option]) * managers.break_even
end

function note_start!(managers::LocalManagers, number::Int, now::Float64, cost::Float64)
    manager = managers.own[number]
    learn!(manager.path, managers.table, now - manager.idle_since, cost - manager.cost, 0.0)
    empty!(manager.path.traces)
end
