# The rules that Pensieve is compared with. Each chooses among the bitrates that are on offer.

"The lowest bitrate up to `reservoir` seconds of buffer, and the highest from `cushion` more."
Base.@kwdef struct BufferBased
    reservoir::Float64 = 5
    cushion::Float64 = 10
end

function (rule::BufferBased)((; offered, buffer)::Viewing, ::VideoStreaming, _)
    steps = length(offered) - 1
    return offered[
        1 + floor(Int, clamp(steps * (buffer - rule.reservoir) / rule.cushion, 0, steps)),
    ]
end

"The harmonic mean of so many throughputs, up to this chunk."
function forecast(state::Viewing, chunk::Int, history::Int)
    recent = max(chunk - history + 1, 1):chunk
    return length(recent) / sum(one -> inv(state.fetches[THROUGHPUT, one]), recent)
end

"The highest bitrate within a `share` of the forecast."
Base.@kwdef struct RateBased
    history::Int = 5
    share::Float64 = 1
end

function (rule::RateBased)(state::Viewing, env::VideoStreaming, _)
    most = rule.share * forecast(state, state.fetched, rule.history) / BYTES_PER_MEGABIT
    return state.offered[something(
        findlast(level -> env.bitrates[level] <= most, state.offered),
        1,
    )]
end

"As in dash.js: argmax (V (u + g) - buffer) / bitrate, with u the logarithm of the bitrate."
Base.@kwdef struct Bola
    least::Float64 = 10
    target::Float64 = 30
end

function (rule::Bola)((; offered, buffer)::Viewing, (; bitrates)::VideoStreaming, _)
    length(offered) == 1 && return only(offered)
    utility(level) = log(bitrates[level] / bitrates[first(offered)])
    g = 1 + utility(last(offered)) / (rule.target / rule.least - 1)
    return argmax(
        level -> (rule.least / (g - 1) * (utility(level) + g) - buffer) / bitrates[level],
        offered,
    )
end

"""
The first step of the best plan for `lookahead` chunks, at a `share` of a forecast that `caution` times
its errors discount. Until the end is in sight, it plans as if the buffer held `reserve` seconds less.
"""
Base.@kwdef struct Mpc
    lookahead::Int = 5
    history::Int = 5
    is_robust::Bool = true
    caution::Float64 = 1
    share::Float64 = 1
    reserve::Float64 = 0
end

function (rule::Mpc)(state::Viewing, env::VideoStreaming, _)
    (; fetched, fetches), worst = state, 0.0
    for chunk in max(fetched - rule.history + 1, 2):fetched
        worst = max(
            worst,
            abs(forecast(state, chunk - 1, rule.history) / fetches[THROUGHPUT, chunk] - 1),
        )
    end
    rate = rule.share *
        forecast(state, fetched, rule.history) /
        (1 + rule.is_robust * rule.caution * worst)
    chunks = (fetched + 1):min(fetched + rule.lookahead, chunk_count(env))
    buffer = max(state.buffer - rule.reserve * (last(chunks) < chunk_count(env)), 0.0)
    return last(best_plan(state, env, chunks, rate, state.level, buffer, -Inf))
end

const TIE = 1.0e-9

"Its value and its first bitrate, the highest of equals. If none is worth over `rival`, it gives -Inf."
function best_plan(
    state::Viewing,
    env::VideoStreaming,
    chunks,
    rate,
    before::Int,
    buffer,
    rival,
)::Tuple{Float64, Int}
    (; utilities), later, best = env, (first(chunks) + 1):last(chunks), (-Inf, before)
    at_most = length(later) * utilities[last(state.offered)]
    for level in Iterators.reverse(state.offered)
        delay = chunk_size(state, env, level, first(chunks)) / rate
        value = quality(env, before, level, max(delay - buffer, 0.0))
        value + at_most > rival + TIE || continue
        if !isempty(later)
            left = max(buffer - delay, 0.0) + env.chunk_seconds
            value += first(best_plan(state, env, later, rate, level, left, rival - value))
        end
        value > rival + TIE && ((best, rival) = ((value, level), value))
    end
    return best
end

baselines(
    ::VideoStreaming,
) = (; buffer_based = BufferBased(), rate_based = RateBased(), bola = Bola(), robust_mpc = Mpc(), reserving_mpc = Mpc(
    caution = 0.3,
    reserve = 6,
))
