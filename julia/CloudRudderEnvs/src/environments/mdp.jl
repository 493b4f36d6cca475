# A finite Markov decision process, given as tables. An episode starts in any state, each as likely.

"""
Both tables are indexed by the state, the action and the next state. The default is figure 3.2 of
A. Heimerson, "Learning to Control the Cloud" (2023).
"""
Base.@kwdef struct Mdp <: Environment
    transitions::Array{Float64, 3} = [1 0.8; 0 0.5;;; 0 0.2; 1 0.5]
    rewards::Array{Float64, 3} = [0 0; 0 0;;; 0 10; 1 0]
    horizon::Int = 1000

    function Mdp(transitions, rewards, horizon)
        size(transitions) == size(rewards) ||
            throw(ArgumentError("give transitions and rewards of the same size"))
        return new(transitions, rewards, horizon)
    end
end

observation_space(env::Mdp) = Discrete(size(env.transitions, 1))
action_space(env::Mdp) = Discrete(size(env.transitions, 2))

start(env::Mdp, random::Stream) = Ref(position_at(uniform!(random), size(env.transitions, 1)))
observe(state, ::Mdp) = state[]

function step!(state, env::Mdp, action::Int, random::Stream)
    from = state[]
    state[] = draw_index!(random, view(env.transitions, from, action, :))
    return env.rewards[from, action, state[]]
end

"An index drawn from these probabilities."
function draw_index!(random::Stream, chances::AbstractVector)
    left = uniform!(random)
    for (index, chance) in enumerate(chances)
        (left -= chance) < 0 && return index
    end
    return findlast(>(0), chances)::Int # rounding left a little over
end
