# The network of `simulator_peers.py` and nothing else: the speed that a general simulator is held to.
# It has the same kind of generator, and keeps every latency. Each line of input is a discipline, a
# number of requests and a seed, and is answered with the seconds and the mean latency.
using Random: Random, randexp

const RATE, CORES, WORK, FIRST_SHARE = 25.0, 4, (0.04, 0.18, 0.15), 0.6

mutable struct Wyrand <: Random.AbstractRNG
    state::UInt64
end

@inline function Random.rand(random::Wyrand, ::Random.SamplerType{UInt64})
    state = random.state += 0xa0761d6478bd642f
    product = widemul(state, state ⊻ 0xe7037ed1a0b428db)
    return (product >> 64) % UInt64 ⊻ product % UInt64
end
Random.rng_native_52(::Wyrand) = UInt64

"Those in service are a binary heap of the progress at which each is done, and its arrival time."
@kwdef mutable struct Queue
    const served::Memory{NTuple{2, Float64}} = fill!(
        Memory{NTuple{2, Float64}}(undef, 4096),
        (Inf, 0),
    )
    const line::Memory{Float64} = Memory{Float64}(undef, 4096)
    count::Int = 0
    first::Int = 0
    last::Int = 0
    progress::Float64 = 0.0
    updated::Float64 = 0.0
    stretch::Float64 = 1.0
    due::Float64 = Inf
end

@inline function sink!(queue::Queue, item)
    (; served, count), hole = queue, 1
    @inbounds while 2hole <= count
        child = 2hole + ((2hole < count) & (served[2hole + 1][1] < served[2hole][1]))
        served[child][1] < item[1] || break
        served[hole] = served[child]
        hole = child
    end
    @inbounds served[hole] = item
end

@inline function catch_up!(queue::Queue, now, shares::Bool)
    queue.progress = shares ? queue.progress + (now - queue.updated) / queue.stretch : now
    queue.updated = now
end

@inline function plan!(queue::Queue, shares::Bool)
    shares && (queue.stretch = max(queue.count / CORES, 1.0))
    goal = @inbounds queue.served[1][1]
    queue.due = shares ? queue.updated + (goal - queue.progress) * queue.stretch : goal
end

@inline function join!(queue::Queue, now, came, work, random, shares::Bool)
    if !shares && queue.count == CORES
        @inbounds queue.line[(queue.last += 1) & 4095 + 1] = came
        return
    end
    catch_up!(queue, now, shares)
    goal, served = queue.progress + work * randexp(random), queue.served
    hole = queue.count += 1
    @inbounds while hole > 1 && served[hole >> 1][1] > goal
        served[hole] = served[hole >> 1]
        hole >>= 1
    end
    @inbounds served[hole] = (goal, came)
    plan!(queue, shares)
    return
end

@inline function leave!(queue::Queue, now, work, random, shares::Bool)
    catch_up!(queue, now, shares)
    @inbounds came = queue.served[1][2]
    @inbounds if !shares && queue.first < queue.last
        sink!(queue, (now + work * randexp(random), queue.line[(queue.first += 1) & 4095 + 1]))
    else
        queue.count -= 1
        sink!(queue, queue.served[queue.count + 1])
        queue.served[queue.count + 1] = (Inf, 0)
    end
    plan!(queue, shares)
    return came
end

function simulate(requests::Int, seed::Int, ::Val{SHARES}) where {SHARES}
    random, front, backs = Wyrand(seed), Queue(), (Queue(), Queue())
    latencies, done, arrival = Vector{Float64}(undef, requests), 0, 0.0
    @inbounds while done < requests
        back = 1 + (backs[2].due < backs[1].due)
        now = min(arrival, front.due, backs[back].due)
        if now == arrival
            join!(front, now, now, WORK[1], random, SHARES)
            arrival += randexp(random) / RATE
        elseif now == front.due
            came, back = leave!(front, now, WORK[1], random, SHARES),
                1 + (rand(random) >= FIRST_SHARE)
            join!(backs[back], now, came, WORK[1 + back], random, SHARES)
        else
            latencies[done += 1] = now - leave!(backs[back], now, WORK[1 + back], random, SHARES)
        end
    end
    return sum(latencies) / requests
end

for line in eachline(stdin)
    discipline, requests, seed = split(line)
    seconds = @elapsed mean = simulate(
        parse(Int, requests),
        parse(Int, seed),
        Val(discipline == "ps"),
    )
    println(seconds, " ", mean)
    flush(stdout)
end
