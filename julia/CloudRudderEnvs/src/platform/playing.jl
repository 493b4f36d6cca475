# Policies that run in Julia, on the states themselves.

"A policy, with a copy of it and a stream of its own for each copy of a batch."
struct Player{P}
    prepare::Any # gives the policy for an environment
    by_variant::IdDict{Any, P}
    policies::Vector{P} # by copy, as it is at the start of an episode
    own::Vector{P}
    randoms::Vector{Stream}
    episodes::Vector{UInt64} # the seed of the episode that each is playing
    crew::Crew
end

Player(described, batch::Batch) = player_by(Base.Fix1(prepared, described), batch)

function player_by(@nospecialize(prepare), batch::Batch)
    env, count = env_of(batch, first(batch.copies)), length(batch.copies)
    policy, randoms = prepare(env), [Stream(0) for _ in 1:count]
    known, policies = IdDict{Any, typeof(policy)}(env => policy), fill(policy, count)
    return Player(
        prepare,
        known,
        policies,
        copy(policies),
        randoms,
        zeros(UInt64, count),
        Crew(batch.crew.tasks),
    )
end

"It is prepared when it is first needed, since that may take a search."
policy_for(player::Player, @nospecialize(env)) = get!(
    () -> player.prepare(env),
    player.by_variant,
    env,
)

is_starting(player::Player, own::Copy, i::Int) = own.steps == 0 || player.episodes[i] != own.seed

"Write the policy's actions into the batch's buffers."
function act!(batch::Batch, player::Player)
    for i in 1:(length(batch.envs) > 1 ? length(batch.copies) : 0)
        own = batch.copies[i]
        is_starting(player, own, i) && (player.policies[i] = policy_for(player, env_of(batch, own)))
    end
    share_out!(player.crew, length(batch.copies)) do i
        own, random = batch.copies[i], player.randoms[i]
        own.is_over && return
        if is_starting(player, own, i)
            player.own[i], player.episodes[i] = deepcopy(player.policies[i]), own.seed
            random.state = bits!(Stream(~own.seed))
        end
        action = player.own[i](own.state, env_of(batch, own), random)
        store_action!(batch.space, batch.buffers.choices, batch.buffers.values, i, action)
        return
    end
end

const STEPS_PER_PAUSE = 16 # a look at the clock takes as long as the quickest steps

"""
    play!(batch, player, steps) -> steps taken

Let a [`Player`](@ref) act. It stops early once no copy can move.
"""
function play!(batch::Batch, player::Player, steps::Int)
    for taken in 0:(steps - 1)
        batch.autoreset == MANUAL && all(own -> own.is_over, batch.copies) && return taken
        taken % STEPS_PER_PAUSE == 0 && pause()
        act!(batch, player)
        step!(batch)
    end
    return steps
end

"""
A policy that needs only an observation and a mask. `choose!(action, policy, seen, mask, counts)`
writes its choices, of which the i-th has `counts[i]` options.
"""
abstract type Observer end

struct Observing{P <: Observer}
    policy::P
    seen::Vector{Float32}
    mask::Vector{UInt8}
    counts::Vector{Int}
    action::Vector{Int}
end

function prepared(policy::Observer, env::Environment)
    counts, seen = option_counts(action_space(env)), zeros(Float32, width(observation_space(env)))
    return Observing(policy, seen, ones(UInt8, sum(counts)), counts, zero(counts))
end

function ((; policy, seen, mask, counts, action)::Observing)(state, env, _)
    observe!(seen, state, env)
    allow!(mask, state, env)
    return choose!(action, policy, seen, mask, counts)
end

"Any allowed action, each as likely as another."
struct AtRandom{A}
    space::A
    mask::Vector{UInt8}
end

AtRandom(space) = AtRandom(space, ones(UInt8, sum(option_counts(space))))

function (policy::AtRandom)(state, env, random)
    allow!(policy.mask, state, env)
    return any_action(policy.space, policy.mask, random)
end

function any_option(before::Int, count::Int, mask, random::Stream)
    choice, seen = 1, 0
    for option in 1:count
        mask[before + option] == 1 && uniform!(random) * (seen += 1) < 1 && (choice = option)
    end
    return choice
end

any_action(space::Discrete, situation...) = any_option(0, space.count, situation...)

function any_action(space::MultiDiscrete, situation...)
    ends = cumsum(space.counts)
    return [
        any_option(last - count, count, situation...)
        for (last, count) in zip(ends, space.counts)
    ]
end

function any_action(space::Box, _, random)
    return [low + (high - low) * uniform!(random) for (low, high) in zip(space.low, space.high)]
end

function any_action(space::Mixed, situation...)
    choices = any_action(space.choices, situation...)
    return (; choices, values = any_action(space.values, situation...))
end

all_baselines(env::Environment) = merge((; random = AtRandom(action_space(env))), baselines(env))
