# What limits a service besides its cores: slots that requests hold, and how long callers wait.

"""
    Slots(size; queue = Inf)

So many slots, taken first come, first served. At most `queue` requests wait for one, and a further
one is refused. A number stands for `Slots(number)` wherever slots are asked for.
"""
struct Slots
    size::Float64
    queue::Float64
end

function Slots(size::Real; queue = Inf)
    size >= 1 && queue >= 0 || throw(ArgumentError("there must be a slot, and no negative queue"))
    return Slots(size, queue)
end

Base.convert(::Type{Slots}, size::Real) = Slots(size)

const NamedSlots = Vector{Pair{String, Slots}}

named_slots(given) = Pair{String, Slots}[name => slots for (name, slots) in given]

"""
    CallPolicy(; timeout = Inf, attempts = 1, pause = 0, cancels = false, optional = false)

How a caller treats a call, in the simulator. An attempt that times out, fails or is refused is made
again after `pause`. One that was given up goes on working, unless the caller `cancels` it: then it
stops at its next step. If the last attempt fails, so does the caller, unless the call is `optional`.
"""
@kwdef struct CallPolicy
    timeout::Float64 = Inf
    attempts::Int = 1
    pause::Float64 = 0.0
    cancels::Bool = false
    optional::Bool = false
end
