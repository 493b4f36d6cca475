# Small tasks whose best policies are known.
using CloudRudderEnvs
import CloudRudderEnvs: action_space, observation_space, start, step!, observe, allowed, baselines

"See a number in -1..1, and say its sign, or say the number stretched to 10..30, or both."
abstract type Echo <: Environment end

struct SaySign <: Echo end
struct SayNumber <: Echo end
struct SayBoth <: Echo end
struct SayTwice <: Echo end

action_space(::SaySign) = Discrete(2)
action_space(::SayNumber) = Box(10, 30, 1)
action_space(::SayBoth) = Mixed(MultiDiscrete([2]), Box(10, 30, 1))
action_space(::SayTwice) = MultiDiscrete([2, 3])
observation_space(::Echo) = Box(-1, 1, 1)
CloudRudderEnvs.horizon(::Echo) = 10
start(::Echo, random) = Ref(2rand(random) - 1)
observe(shown, ::Echo) = (shown[],)

score(::SaySign, x, choice) = Float64((choice == 2) == (x > 0))
score(::SayNumber, x, values) = 1 - abs((values[1] - 20) / 10 - x)
score(::SayTwice, x, choices) = score(SaySign(), x, choices[1]) * (choices[2] == 3)
function score(::SayBoth, x, action)
    return (score(SaySign(), x, action.choices[1]) + score(SayNumber(), x, action.values)) / 2
end

function step!(shown, env::Echo, action, random)
    reward, shown[] = score(env, shown[], action), 2rand(random) - 1
    return reward
end

"Stop for 1, or walk on for nothing, to get 10 at the end. Jumping is masked, and would pay more."
Base.@kwdef struct Corridor <: Environment
    cells::Int = 4
    prize::Float64 = 10
end

action_space(::Corridor) = Discrete(3)
observation_space(env::Corridor) = Discrete(env.cells + 1)
start(::Corridor, _) = Ref(1)
observe(cell, ::Corridor) = cell[]
allowed(cell, ::Corridor, action) = action < 3
baselines(::Corridor) = (stop = (_...) -> 1, jump = (_...) -> 3, walk = Walk())

Base.@kwdef struct Walk
    until::Int = 1000
end

(rule::Walk)(cell, _, _) = cell[] < rule.until ? 2 : 1

function step!(cell, env::Corridor, action, _)
    action == 2 || return (action == 1 ? 1.0 : 100.0), true
    return (cell[] += 1) > env.cells ? (env.prize, true) : (0.0, false)
end

"Two arms, whose rewards lie under noise that no action changes."
Base.@kwdef struct Arms <: Environment
    means::Vector{Float64} = [0, 1]
    noise::Float64 = 0.5
    horizon::Int = 20
end

action_space(env::Arms) = Discrete(length(env.means))
observation_space(::Arms) = Discrete(1)
start(::Arms, _) = Ref(0)
observe(_, ::Arms) = 1
step!(_, env::Arms, arm, random) = env.means[arm] + env.noise * randn(random)
