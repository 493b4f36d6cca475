# Pensieve: a player chooses the bitrate of each chunk of a video. Times are seconds, and sizes bytes.
#
#     delay = transfer + round trip,   stall = max(delay - buffer, 0)
#     buffer = max(buffer - delay, 0) + the chunk's length
#     reward = utility - stall_weight × stall - |change of utility|
#
# The round trip does not advance the trace. The first chunk is fetched before the first step.

const BYTES_PER_MEGABIT, GENERATED_SECONDS = 125_000, 320

"A mobile or a fixed line. The logarithm of the rate is a slow drift plus noise, with rare fades."
function generated_bandwidth(random::Stream)
    is_mobile = uniform!(random) < 0.6
    step, memory, fading = is_mobile ? (2, 0.93, 0.012) : (5, 0.9, 0.01)
    level = log(0.4) + log(10) * (uniform!(random) + uniform!(random)) / 2
    swing = is_mobile ? 0.3 + 0.5uniform!(random) : 0.5uniform!(random)
    noise, drift, is_fading = 0.05 + 0.3uniform!(random), swing * randn(random), false
    carried, shock = zeros(GENERATED_SECONDS ÷ step + 1), swing * sqrt(1 - memory^2)
    for k in 2:length(carried)
        drift = memory * drift + shock * randn(random)
        is_fading = uniform!(random) < (is_fading ? 0.65 : fading)
        rate = exp(level + drift + noise * randn(random) - 2is_fading)
        carried[k] = carried[k - 1] + step * BYTES_PER_MEGABIT * rate
    end
    return RateCurve(collect(0.0:step:GENERATED_SECONDS), carried)
end

"""
`sizes` is by bitrate and chunk, and 0 where the video lacks that bitrate. Each episode scales the
chunks by up to `variation` either way, and masks each bitrate with `missing_chance`.
"""
Base.@kwdef struct VideoStreaming <: Environment
    bitrates::Vector{Float64} = [0.3, 0.75, 1.2, 1.85, 2.85, 4.3] # Mbit/s
    utilities::Vector{Float64} = bitrates
    stall_weight::Float64 = 4.3
    chunk_seconds::Float64 = 4
    sizes::Matrix{Float64} = repeat(bitrates * chunk_seconds * BYTES_PER_MEGABIT, 1, 48)
    variation::Float64 = 0.15
    missing_chance::Float64 = 0
    traces::Vector{RateCurve} = RateCurve[]
    is_test::Bool = false
    round_trip::Float64 = 0.08
    most_buffer::Float64 = 60
    horizon::Int = size(sizes, 2) - 1
end

mutable struct Viewing
    trace::RateCurve
    const offered::Vector{Int} # the bitrates, rising
    const scales::Vector{Float64}
    const fetches::Matrix{Float64} # by chunk: the throughput, the delay, the bitrate and the stall
    position::Float64
    buffer::Float64
    fetched::Int
    level::Int
    total::Float64 # of the rewards
    changes::Float64
    stalled::Float64 # after the first chunk
end

const THROUGHPUT, DELAY, BITRATE, STALL = 1:4
const PAYLOAD, PAUSE, HISTORY, MOST_SEEN = 0.95, 0.5, 8, 1.0e6

chunk_count(env::VideoStreaming) = size(env.sizes, 2)
observation_space(env::VideoStreaming) = Box(0, MOST_SEEN, 3 + 2HISTORY + length(env.bitrates))
action_space(env::VideoStreaming) = Discrete(length(env.bitrates))
allowed(state::Viewing, ::VideoStreaming, level) = level in state.offered

function allow!(out, state::Viewing, ::VideoStreaming)
    fill!(out, false)
    foreach(level -> out[level] = true, state.offered)
end

@inline function chunk_size(state::Viewing, env::VideoStreaming, level::Int, chunk::Int)
    return env.sizes[level, chunk] * state.scales[chunk]
end

function drawn_trace(env::VideoStreaming, random::Stream)
    isempty(env.traces) && return generated_bandwidth(random), 0.0
    trace = env.traces[between!(random, 1, length(env.traces))]
    return trace, uniform!(random) * lap(trace)
end

start(env::VideoStreaming, random::Stream) = start(env, random, 0)

function start(env::VideoStreaming, random::Stream, number::Int)
    trace, position = env.is_test && !isempty(env.traces) ?
        (env.traces[mod(number, length(env.traces)) + 1], 0.0) :
        drawn_trace(env, random)
    present = findall(>(0), view(env.sizes, :, 1))
    kept = present[between!(random, 1, length(present))]
    offered = filter!(level -> uniform!(random) >= env.missing_chance || level == kept, present)
    scales = [1 + env.variation * (2uniform!(random) - 1) for _ in 1:chunk_count(env)]
    state = Viewing(trace, offered, scales, zeros(4, chunk_count(env)), position, 0, 0, 1, 0, 0, 0)
    fetch!(state, env, offered[min(2, end)], random)
    return state
end

function redraw_luck!(state::Viewing, env::VideoStreaming, random)
    state.trace, state.position = drawn_trace(env, random)
end

delay_noise(env::VideoStreaming, random::Stream) = env.is_test ? 1.0 : 0.9 + 0.2uniform!(random)

"What so many bytes make of a position in the trace and a buffer."
@inline function download(trace::RateCurve, env::VideoStreaming, before, bytes, noise)
    transfer = time_for(trace, before.position, bytes / PAYLOAD)
    delay = (transfer + env.round_trip) * noise
    stall, buffer = max(delay - before.buffer, 0.0),
        max(before.buffer - delay, 0.0) + env.chunk_seconds
    pause = PAUSE * ceil(max(buffer - env.most_buffer, 0.0) / PAUSE)
    return (; position = before.position + transfer + pause, buffer = buffer - pause, delay, stall)
end

@inline quality(
    (; utilities, stall_weight)::VideoStreaming,
    before::Int,
    level::Int,
    stall,
) = utilities[level] - stall_weight * stall - abs(utilities[level] - utilities[before])

"Gives the stall."
function fetch!(state::Viewing, env::VideoStreaming, level::Int, random::Stream)
    (; trace, fetches), chunk = state, (state.fetched += 1)
    bytes = chunk_size(state, env, level, chunk)
    (; position, buffer, delay, stall) = download(
        trace,
        env,
        state,
        bytes,
        delay_noise(env, random),
    )
    state.position, state.buffer, state.level = position, buffer, level
    fetches[THROUGHPUT, chunk], fetches[DELAY, chunk] = bytes / max(delay, 1.0e-9), delay
    fetches[BITRATE, chunk], fetches[STALL, chunk] = env.bitrates[level], stall
    return stall
end

function step!(state::Viewing, env::VideoStreaming, level::Int, random::Stream)
    before, stall = state.level, fetch!(state, env, level, random)
    reward = quality(env, before, level, stall)
    state.stalled += stall
    state.total += reward
    state.changes += abs(env.utilities[level] - env.utilities[before])
    return reward, state.fetched == chunk_count(env)
end

function observe!(out, state::Viewing, env::VideoStreaming)
    (; fetches, fetched), left = state, chunk_count(env) - state.fetched
    fill!(out, 0)
    out[1], out[2] = env.bitrates[state.level] / last(env.bitrates), state.buffer / 10
    for chunk in max(fetched - HISTORY + 1, 1):fetched
        place = 2 + HISTORY + chunk - fetched
        out[place] = min(1.0e-6fetches[THROUGHPUT, chunk], MOST_SEEN)
        out[place + HISTORY] = min(0.1fetches[DELAY, chunk], MOST_SEEN)
    end
    for level in state.offered
        left > 0 && (out[2 + 2HISTORY + level] = 1.0e-6chunk_size(state, env, level, fetched + 1))
    end
    out[end] = left / chunk_count(env)
    return
end

costs(state::Viewing, ::VideoStreaming) = (; stall = state.stalled)

function metrics(state::Viewing, ::VideoStreaming)
    count = max(state.fetched - 1, 1)
    mean(row) = sum(view(state.fetches, row, 2:state.fetched)) / count
    return (;
        qoe = state.total / count,
        bitrate = mean(BITRATE),
        stall = mean(STALL),
        change = state.changes / count,
        startup = state.fetches[DELAY, 1],
    )
end

function details((; fetches, fetched, buffer, trace)::Viewing, ::VideoStreaming)
    throughputs, delays, bitrates, stalls = (fetches[row, 1:fetched] for row in 1:4)
    return (; throughputs, delays, bitrates, stalls, buffer, trace.times, trace.totals)
end

function draw!(picture::Picture, state::Viewing, env::VideoStreaming)
    (; fetches), width = state, 0.9 / chunk_count(env)
    height(rate) = 0.62min(rate / last(env.bitrates), 1.1)
    box!(picture, 0.05, 0.18, 0.9, 0.69, PALE)
    for chunk in 1:state.fetched
        left, colour = 0.05 + (chunk - 1) * width, fetches[STALL, chunk] > 0 ? RED : BLUE
        box!(picture, left, 0.18, 0.9width, height(fetches[BITRATE, chunk]), colour)
        measured = 0.18 + height(fetches[THROUGHPUT, chunk] / BYTES_PER_MEGABIT)
        line!(picture, left, measured, left + width, measured, INK)
    end
    box!(picture, 0.05, 0.11, 0.9, 0.04, PALE)
    box!(picture, 0.05, 0.11, 0.9state.buffer / env.most_buffer, 0.04, GREEN)
    text!(picture, 0.5, 0.05, "bitrates (red: stalled) and throughputs by chunk, over the buffer")
    qoe = round(metrics(state, env).qoe; digits = 2)
    text!(
        picture,
        0.5,
        0.93,
        "chunk $(state.fetched): $(tenths(state.buffer)) s in the buffer, QoE $qoe",
    )
end
