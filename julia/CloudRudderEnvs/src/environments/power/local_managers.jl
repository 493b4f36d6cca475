# The local tier of `ClusterPower`. An LSTM forecasts the gap to a server's next job from its last 35.
# That forecast, in bins, is the state in which `timeout_learning.jl` picks a timeout.
#
# A stay lasts until the server starts a job again, and nothing later depends on it. A server goes
# idle only a few times a day, and many never do, so all of them share one LSTM and one table.

mutable struct LocalManager
    const path::TdPath
    const gaps::Vector{Float32} # their logarithms, over break-even
    last_arrival::Float64
    is_forecast::Bool
    idle_since::Float64
    cost::Float64 # the server's, until then
end

struct LocalManagers
    own::Vector{LocalManager}
    predictor::Lstm
    table::TdTable
    break_even::Float64
    random::Stream
end

const LOCAL_TIMEOUTS, FORECAST_BINS, PAST_GAPS, LSTM_WIDTH = (0, 0.1, 0.2, 0.5, 1, 2),
    (-1, 0, 1),
    35,
    30

new_managers(count::Int) = [LocalManager(TdPath(), [], 0, false, 0, 0) for _ in 1:count]

function LocalManagers(count::Int, break_even::Float64, random::Stream)
    values = zeros(length(LOCAL_TIMEOUTS), length(FORECAST_BINS) + 1)
    # Undiscounted, in effect: a wake-up is no cheaper for coming late.
    table = TdTable(; values, discount_rate = 1.0e-9, least_rate = 0.002, exploration = 0.05)
    predictor = Lstm(LSTM_WIDTH, PAST_GAPS, random)
    return LocalManagers(new_managers(count), predictor, table, break_even, random)
end

"New servers, which begin with what those of `taught` have learned."
function LocalManagers(taught::LocalManagers, count::Int, random::Stream)
    learned = deepcopy((taught.predictor, taught.table))
    return LocalManagers(new_managers(count), learned..., taught.break_even, random)
end

scaled_gap(managers::LocalManagers, seconds::Float64) = Float32(log(clamp(
    seconds / managers.break_even,
    0.01,
    100,
)))

function note_arrival!(managers::LocalManagers, number::Int, now::Float64)
    manager = managers.own[number]
    if manager.is_forecast
        # again, since the LSTM has served others meanwhile
        forecast = predict!(managers.predictor, manager.gaps)
        learn!(managers.predictor, forecast - scaled_gap(managers, now - manager.idle_since))
    end
    length(push!(manager.gaps, scaled_gap(managers, now - manager.last_arrival))) > PAST_GAPS &&
        popfirst!(manager.gaps)
    manager.last_arrival, manager.is_forecast = now, false
end

function timeout!(managers::LocalManagers, number::Int, now::Float64, cost::Float64)
    manager = managers.own[number]
    manager.is_forecast, manager.idle_since, manager.cost = true, now, cost
    bin = 1 + count(<(predict!(managers.predictor, manager.gaps)), FORECAST_BINS)
    option = choose!(manager.path, managers.table, bin, length(LOCAL_TIMEOUTS), managers.random)
    return Float64(LOCAL_TIMEOUTS[option]) * managers.break_even
end

function note_start!(managers::LocalManagers, number::Int, now::Float64, cost::Float64)
    manager = managers.own[number]
    learn!(manager.path, managers.table, now - manager.idle_since, cost - manager.cost, 0.0)
    empty!(manager.path.traces)
end
