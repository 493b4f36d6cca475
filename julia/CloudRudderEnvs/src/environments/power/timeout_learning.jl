# TD(λ) in continuous time, for costs. After a stay of t seconds at the mean cost rate c,
#
#     target = (1 - e^(-βt)) / β × c + e^(-βt) × min Q(next),   and traces shrink by λ e^(-βt)

"""
`values` and `visits` are by action and state. An entry's n-th step size is 1/n, down to
`least_rate`. All of a state's entries also move at `shared_rate`, or those that are seldom tried
would fall behind its level.
"""
Base.@kwdef struct TdTable
    values::Matrix{Float64}
    visits::Matrix{Int} = zeros(Int, size(values))
    discount_rate::Float64
    trace::Float64 = 0.7
    least_rate::Float64 = 0.01
    exploration::Float64 = 0.02
    optimism::Float64 = 0 # in standard errors
    shared_rate::Float64 = 0
    squares::Vector{Float64} = zeros(size(values, 2)) # of each state's surprises
end

"One decision maker's way through a table, which several may share."
Base.@kwdef struct TdPath
    traces::Vector{Tuple{Int, Float64}} = [] # the latest last
end

const FIRST_TRIES, FAINTEST_TRACE = 3, 0.01

"One of the first `count` actions. It tries each a few times, and then the most hopeful."
function choose!(path::TdPath, table::TdTable, state::Int, count::Int, random::Stream)
    (; values, visits) = table
    doubt = table.optimism * sqrt(table.squares[state] / (sum(view(visits, :, state)) + 1))
    function hope(action::Int)
        tries = visits[action, state]
        return tries < FIRST_TRIES ? -Inf : values[action, state] - doubt / sqrt(tries)
    end
    explores, any = uniform!(random) < table.exploration, between!(random, 1, count)
    action = explores ? any : argmin(hope, 1:count)
    action == argmin(view(values, 1:count, state)) || empty!(path.traces)
    visits[action, state] += 1
    push!(path.traces, (LinearIndices(values)[action, state], 1.0))
    return action
end

"From the stay since the last choice. `onwards` is the least Q of the state that it led to."
function learn!(path::TdPath, table::TdTable, seconds::Float64, cost::Float64, onwards::Float64)
    (; values, visits, discount_rate), (; traces) = table, path
    isempty(traces) && return
    kept = exp(-discount_rate * seconds)
    own = seconds > 0 ? (1 - kept) / discount_rate * cost / seconds : 0.0
    latest = first(last(traces))
    surprise, state = own + kept * onwards - values[latest], cld(latest, size(values, 1))
    table.squares[state] += surprise^2
    view(values, :, state) .+= table.shared_rate * surprise
    for (k, (entry, weight)) in enumerate(traces)
        values[entry] += max(inv(visits[entry]), table.least_rate) * weight * surprise
        traces[k] = (entry, weight * table.trace * kept)
    end
    keep_only!(one -> last(one) > FAINTEST_TRACE, traces)
    return
end
