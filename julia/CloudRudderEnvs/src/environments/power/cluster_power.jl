# Jobs are sent to servers, which run them in order as they fit, and sleep when they have been idle.
#
#     watts = idle + (peak - idle) (2u - u^1.4)   at the processor's use u
#     cost rate = watts + weight × jobs waiting + hot_weight × Σ max(u - 0.9, 0) / 0.1
#
# A step places one job, and its reward is minus the cost until the next, in megajoules. If it
# `asks_timeouts`, a server that goes idle is a step too, whose action is one of `LOCAL_TIMEOUTS`.

"Watts and seconds."
Base.@kwdef struct Machine
    idle_power::Float64 = 87
    peak_power::Float64 = 145
    sleep_power::Float64 = 0
    change_power::Float64 = 145
    sleep_time::Float64 = 30
    wake_time::Float64 = 30
end

function break_even(machine::Machine)
    changing = machine.sleep_time + machine.wake_time
    return changing *
        max(
            (machine.change_power - machine.sleep_power) /
                (machine.idle_power - machine.sleep_power),
            1,
        )
end

"Jobs that keep a fifth of the processors busy on average, with the fewest at midnight."
function daily_wave(servers, (short, long), demands)
    duration = long > short ? (long - short) / log(long / short) : long
    rate = 0.2servers / (duration * sum(demands) / 2)
    hourly = [3600rate * (1 - 0.6cospi(hour / 12)) for hour in 0:23]
    return RateCurve(3600 * (0:24), [0; cumsum(hourly)])
end

"""
`rates` are of jobs. Unless it `learns_timeouts`, a server sleeps after `timeout` idle seconds. The local
tier then begins each episode as it is after `local_training` jobs of its own, and goes on learning.
"""
Base.@kwdef struct ClusterPower <: Environment
    machine::Machine = Machine()
    servers::Int = 30
    durations::Vector{Float64} = [60, 7200]
    demands::Vector{Float64} = [0.02, 0.25]
    rates::RateCurve = daily_wave(servers, durations, demands)
    timeout::Float64 = 60
    learns_timeouts::Bool = false
    local_training::Int = 400_000
    asks_timeouts::Bool = false
    must_fit::Bool = true
    weight::Float64 = 100
    hot_weight::Float64 = 2
    jobs::Int = 20_000
    has_features::Bool = false
    horizon::Int = jobs * (1 + asks_timeouts)
    local_tier::Base.RefValue{LocalManagers} = Ref{LocalManagers}() # trained at the first start
end

const Demand = NTuple{3, Float64}

struct Work
    demand::Demand
    duration::Float64
end

"`claimed` counts its queue too. `due` is when its mode ends, which for an idle one is its timeout."
mutable struct Server
    const queue::Vector{Work}
    const running::Vector{Tuple{Float64, Demand}} # by their ends, the soonest last
    mode::PowerMode
    due::Float64
    used::Demand
    claimed::Demand
    watts::Float64
    rate::Float64 # of its cost
    since::Float64
    cost::Float64 # until then
end

"For servers that are asked: the gaps between each one's last jobs, and its cost when it last chose."
Base.@kwdef mutable struct Questions
    const gaps::Matrix{Float64} # the latest first
    const arrivals::Vector{Float64}
    const costs::Vector{Float64}
    asked::Int = 0 # the server whose turn it is
    next_job::Float64 = 0
end

mutable struct ClusterState
    const servers::Vector{Server}
    const events::Queueing.Tournament
    const managers::Union{LocalManagers, Nothing}
    const questions::Union{Questions, Nothing}
    const offset::Float64
    const seconds::Vector{Float64} # of all servers, in each mode
    job::Work
    gap::Float64 # before it
    now::Float64
    watts::Float64
    rate::Float64
    energy::Float64
    cost::Float64
    waiting::Int
    waited::Float64
    placed::Int
    work::Float64 # their durations
    wakes::Int
end

const SERVER_FEATURES, HOT, JOULES_PER_REWARD = 4, 0.9, 1.0e6

placing_width(env::ClusterPower) = SERVER_FEATURES * env.servers + 5
observation_space(env::ClusterPower) = env.has_features ?
    feature_space(env) :
    Box(0, 1.0e15, placing_width(env) + env.asks_timeouts * (2 + PAST_GAPS))
action_space(env::ClusterPower) = Discrete(max(
    env.servers,
    env.asks_timeouts * length(LOCAL_TIMEOUTS),
))

"The server that is to choose its timeout, or 0."
asked((; questions)::ClusterState) = isnothing(questions) ? 0 : questions.asked
@inline has_room(taken::Demand, demand::Demand) = reduce(&, taken .+ demand .<= SLACK)
is_awake(server::Server) = server.mode != ASLEEP && server.mode != FALLING

function allow!(out, state::ClusterState, env::ClusterPower)
    (; servers, job), any = state, false
    if env.asks_timeouts
        foreach(
            option -> out[option] = option <= length(LOCAL_TIMEOUTS) && asked(state) > 0,
            eachindex(out),
        )
        asked(state) > 0 && return
    end
    for (number, server) in enumerate(servers)
        any |= out[number] = has_room(server.claimed, job.demand)
    end
    any && env.must_fit || fill!(view(out, eachindex(servers)), true)
    return
end

function allowed(state::ClusterState, env::ClusterPower, number)
    (; servers, job) = state
    asked(state) > 0 && return number <= length(LOCAL_TIMEOUTS)
    number <= length(servers) || return false
    fits(server) = has_room(server.claimed, job.demand)
    return !env.must_fit || fits(servers[number]) || !any(fits, servers)
end

function observe!(out, state::ClusterState, env::ClusterPower)
    env.has_features && return observe_features!(out, state, env)
    (; servers, job, gap, questions) = state
    for (number, server) in enumerate(servers)
        before = SERVER_FEATURES * (number - 1)
        out[before + 1], out[before + 2], out[before + 3] = server.claimed
        out[before + 4] = is_awake(server)
    end
    last = placing_width(env)
    out[last - 4], out[last - 3], out[last - 2] = job.demand
    out[last - 1], out[last] = job.duration / env.durations[2], gap / 1000
    isnothing(questions) && return
    own, number = fill!(view(out, (last + 1):length(out)), 0), questions.asked
    number == 0 && return
    own[1], own[2] = number, (servers[number].cost - questions.costs[number]) / JOULES_PER_REWARD
    foreach(k -> own[2 + k] = questions.gaps[k, number] / break_even(env.machine), 1:PAST_GAPS)
    return
end

function drawn_work((; durations, demands)::ClusterPower, random::Stream)
    demand = ntuple(_ -> demands[1] + (demands[2] - demands[1]) * uniform!(random), 3)
    return Work(demand, durations[1] * exp(log(durations[2] / durations[1]) * uniform!(random)))
end

start(env::ClusterPower, random::Stream) = begin_with(
    env.learns_timeouts ? trained_tier(env) : nothing,
    env,
    random,
)

const MOST_LESSONS = 20_000 # in a nearly idle cluster every job is one, which would take minutes

"It learns while `best_fit` places the jobs. Threads that meet here find the same."
function trained_tier(env::ClusterPower)
    isassigned(env.local_tier) && return env.local_tier[]
    random = Stream(0x6c73_746d)
    tier = LocalManagers(0, break_even(env.machine), random)
    own = Queueing.changed(env; jobs = env.local_training + 1)
    state = begin_with(tier, own, random)
    for _ in 1:env.local_training
        (state.managers::LocalManagers).predictor.updates < MOST_LESSONS || break
        step!(state, own, best_fit(state, own, random), random)
    end
    return env.local_tier[] = state.managers
end

function begin_with(tier::Union{LocalManagers, Nothing}, env::ClusterPower, random::Stream)
    mode, nothing_held = env.timeout == Inf && !(env.learns_timeouts || env.asks_timeouts) ?
        UNUSED :
        ASLEEP,
        (0.0, 0.0, 0.0)
    servers = [
        Server([], [], mode, Inf, nothing_held, nothing_held, 0, 0, 0, 0)
        for _ in 1:env.servers
    ]
    luck, offset = Stream(bits!(random)), uniform!(random) * lap(env.rates)
    managers = isnothing(tier) ? nothing : LocalManagers(tier, env.servers, luck)
    questions = env.asks_timeouts ?
        Questions(
            gaps = zeros(PAST_GAPS, env.servers),
            arrivals = zeros(env.servers),
            costs = zeros(env.servers),
        ) :
        nothing
    lists = (servers, Queueing.Tournament(env.servers), managers, questions, offset, zeros(5))
    state = ClusterState(lists..., drawn_work(env, random), ntuple(Returns(0), 11)...)
    foreach(number -> take_stock!(state, env, number), 1:env.servers)
    return state
end

function power_of((; mode, used)::Server, machine::Machine)
    mode == BUSY ||
        return mode == UNUSED ?
            machine.idle_power :
            mode == ASLEEP ? machine.sleep_power : machine.change_power
    return machine.idle_power +
        (machine.peak_power - machine.idle_power) * (2used[1] - exp(1.4log(used[1])))
end

"Before a server changes."
@inline function catch_up!(state::ClusterState, server::Server)
    server.cost += server.rate * (state.now - server.since)
    state.seconds[Int(server.mode)] += state.now - server.since
    server.since = state.now
end

"After it has: start what can start, and note its power and its next event."
function take_stock!(state::ClusterState, env::ClusterPower, number::Int)
    (; now, managers), server = state, state.servers[number]
    (; queue, running) = server
    if server.mode == ASLEEP && !isempty(queue)
        server.mode, server.due, state.wakes = WAKING, now + env.machine.wake_time, state.wakes + 1
    end
    while server.mode <= UNUSED && !isempty(queue) && has_room(server.used, first(queue).demand)
        (; demand, duration) = popfirst!(queue)
        server.mode == UNUSED &&
            !isnothing(managers) &&
            note_start!(managers, number, now, server.cost)
        sink!(one -> -first(one), push!(running, (now + duration, demand)))
        server.mode, server.used, state.waiting = BUSY, server.used .+ demand, state.waiting - 1
    end
    if server.mode == BUSY && isempty(running)
        server.mode, server.used, server.claimed = UNUSED, (0, 0, 0), (0, 0, 0)
        server.due = now +
            (isnothing(managers) ? env.timeout : timeout!(managers, number, now, server.cost))
        isnothing(state.questions) || (state.questions.asked = number)
    end
    server.mode == BUSY && (server.due = first(last(running)))
    watts = power_of(server, env.machine)
    rate = watts +
        env.weight * length(queue) +
        env.hot_weight * max(server.used[1] - HOT, 0) / (1 - HOT)
    state.watts, state.rate = state.watts + watts - server.watts, state.rate + rate - server.rate
    server.watts, server.rate = watts, rate
    Queueing.reschedule!(state.events, number, server.due)
end

function end_mode!(state::ClusterState, env::ClusterPower, number::Int)
    server = state.servers[number]
    catch_up!(state, server)
    if server.mode == BUSY
        _, demand = pop!(server.running)
        server.used, server.claimed = max.(server.used .- demand, 0.0),
            max.(server.claimed .- demand, 0.0)
    elseif server.mode == UNUSED
        server.mode, server.due = FALLING, state.now + env.machine.sleep_time
    else
        server.mode, server.due = server.mode == FALLING ? ASLEEP : UNUSED, Inf
    end
    take_stock!(state, env, number)
end

"With no limit, until nothing more happens. It stops early for a server that is asked."
function run_until!(state::ClusterState, env::ClusterPower, limit::Float64)
    while asked(state) == 0 && (time = min(state.events.time[1], limit)) < Inf
        state.energy += state.watts * (time - state.now)
        state.cost += state.rate * (time - state.now)
        state.waited += state.waiting * (time - state.now)
        state.now = time
        state.events.time[1] == time || return
        end_mode!(state, env, state.events.winner[1])
    end
end

function step!(state::ClusterState, env::ClusterPower, option::Int, random::Stream)
    (; cost) = state
    next_job = asked(state) > 0 ?
        set_timeout!(state, env, option) :
        place_job!(state, env, option, random)
    run_until!(state, env, next_job)
    return (cost - state.cost) / JOULES_PER_REWARD, state.placed == env.jobs && asked(state) == 0
end

"Gives the time of the next job."
function set_timeout!(state::ClusterState, env::ClusterPower, option::Int)
    questions, number = state.questions::Questions, asked(state)
    server = state.servers[number]
    server.due = state.now + LOCAL_TIMEOUTS[option] * break_even(env.machine)
    Queueing.reschedule!(state.events, number, server.due)
    questions.asked, questions.costs[number] = 0, server.cost
    return questions.next_job
end

"Gives the same."
function place_job!(state::ClusterState, env::ClusterPower, number::Int, random::Stream)
    (; job, managers, questions), server = state, state.servers[number]
    catch_up!(state, server)
    push!(server.queue, job)
    server.claimed = server.claimed .+ job.demand
    state.waiting, state.placed, state.work = state.waiting + 1,
        state.placed + 1,
        state.work + job.duration
    isnothing(managers) || note_arrival!(managers, number, state.now)
    take_stock!(state, env, number)
    state.job, state.gap = drawn_work(env, random),
        time_for(env.rates, state.offset + state.now, randexp(random))
    next_job = state.placed < env.jobs ? state.now + state.gap : Inf
    isnothing(questions) && return next_job
    (; gaps, arrivals) = questions
    foreach(k -> gaps[k, number] = gaps[k - 1, number], PAST_GAPS:-1:2)
    gaps[1, number], arrivals[number] = state.now - arrivals[number], state.now
    return questions.next_job = next_job
end

costs(state::ClusterState, ::ClusterPower) = (; waiting = state.waited, state.energy)

function metrics(state::ClusterState, ::ClusterPower)
    return (;
        energy = state.energy / 3.6e6,
        power = state.energy / max(state.now, eps()),
        latency = (state.waited + state.work) / max(state.placed, 1),
        cost = state.cost / 3.6e6,
        wakes = state.wakes,
    )
end

function details((; servers, seconds, now, job, waited, work)::ClusterState, ::ClusterPower)
    totals = copy(seconds)
    foreach(server -> totals[Int(server.mode)] += now - server.since, servers)
    used = Float64[server.used[k] for k in 1:3, server in servers]
    spent = [server.cost + server.rate * (now - server.since) for server in servers] ./
        JOULES_PER_REWARD
    return (; seconds = totals, now, used, spent, waited, work, demand = collect(
        job.demand,
    ), job.duration)
end

function draw!(picture::Picture, state::ClusterState, env::ClusterPower)
    width = 0.9 / env.servers
    for (number, server) in enumerate(state.servers)
        left = 0.05 + (number - 1) * width
        box!(
            picture,
            left,
            0.12,
            0.85width,
            0.72,
            server.mode == ASLEEP ? PALE : server.mode <= UNUSED ? GREY : RED,
        )
        for k in 1:3
            server.used[k] > 0 &&
                box!(
                    picture,
                    left + (k - 1) * 0.283width,
                    0.12,
                    0.283width,
                    0.72server.used[k],
                    colour_of(k),
                )
        end
    end
    text!(picture, 0.5, 0.05, "processor, memory and disk by server; pale is asleep, red changing")
    text!(
        picture,
        0.5,
        0.93,
        "job $(state.placed), hour $(tenths(state.now / 3600)): $(round(Int, state.watts)) W, $(state.waiting) waiting",
    )
end

round_robin(state::ClusterState, env::ClusterPower, _) = mod(state.placed, env.servers) + 1

"The server with room that is highest by `merit`, or else the one with the least claimed."
function best_server(merit::F, (; servers, job)::ClusterState) where {F}
    return argmax(eachindex(servers)) do number
        server = servers[number]
        has_room(server.claimed, job.demand) ?
            (1, Float64(merit(server))) :
            (0, -maximum(server.claimed))
    end
end

best_fit(state::ClusterState, ::ClusterPower, _) = best_server(
    server -> is_awake(server) + sum(server.claimed),
    state,
)
first_fit(state::ClusterState, ::ClusterPower, _) = best_server(Returns(0), state)

"By how many seconds the waiting job would end after all that runs on the server."
outlasting((; job, now)::ClusterState, (; running)::Server) = now +
    job.duration -
    (isempty(running) ? now : first(first(running)))

"""
Best fit, less these weights of the hours that the job adds to the server's time on, of those that the
server would run on after it, and of the spread among its claims.
"""
Base.@kwdef struct LeastExtension
    extension::Float64 = 2
    slack::Float64 = 0
    spread::Float64 = 0.5
end

function (rule::LeastExtension)(state::ClusterState, env::ClusterPower, _)
    asked(state) == 0 || return Placing(best_fit)(state, env, nothing)
    return best_server(state) do server
        hours, claims = outlasting(state, server) / HOUR, server.claimed .+ state.job.demand
        return is_awake(server) +
            sum(server.claimed) -
            rule.extension * max(hours, 0) -
            rule.slack * max(-hours, 0) -
            rule.spread * (maximum(claims) - minimum(claims))
    end
end

"Places jobs by a rule. A server that is asked takes the timeout nearest to the setting's."
struct Placing{F}
    rule::F
end

function (placing::Placing)(state::ClusterState, env::ClusterPower, random)
    asked(state) == 0 && return placing.rule(state, env, random)
    wanted = min(env.timeout / break_even(env.machine), last(LOCAL_TIMEOUTS))
    return argmin(map(multiple -> abs(multiple - wanted), LOCAL_TIMEOUTS))
end

function baselines(env::ClusterPower)
    # Going in turns would meet masked servers.
    rules = env.must_fit ? (; best_fit, first_fit) : (; round_robin, best_fit, first_fit)
    return (; map(Placing, rules)..., least_extension = LeastExtension())
end
