# Whether threads pay depends on the lattice, the processor and whatever else it runs. So steps are
# timed, alone and shared among the threads, and the faster way is taken.

"Nanoseconds for which one way is kept, so that refilling the caches counts for little."
const SPELL = 5.0e6

"The way that is not taken seems this much faster after each spell. Its trials then cost about 1%."
const FADING = 0.995

"Threads must gain this much, since they also slow what runs between the steps."
const WORTHWHILE = 1.05

"`alone` and `shared` are nanoseconds for a pair of steps, or 0 until they are known."
Base.@kwdef mutable struct Pace
    is_shared::Bool = true
    alone::Float64 = 0
    shared::Float64 = 0
    spent::Float64 = 0 # in this spell
    pairs::Int = 0
end

"Count one pair of steps, and at the end of a spell choose the way for the next."
function note!(pace::Pace, nanoseconds::Real)
    pace.spent += nanoseconds
    pace.pairs += 1
    pace.spent < SPELL && return pace
    latest = pace.spent / pace.pairs
    if pace.is_shared
        pace.shared, pace.alone = revised(pace.shared, latest), FADING * pace.alone
    else
        pace.alone, pace.shared = revised(pace.alone, latest), FADING * pace.shared
    end
    pace.is_shared, pace.spent, pace.pairs = WORTHWHILE * pace.shared < pace.alone, 0, 0
    return pace
end

"One slow spell may be chance, but a fast one is not."
function revised(known::Float64, latest::Float64)
    return iszero(known) || latest < known / 2 ? latest : known + (min(latest, 2known) - known) / 4
end
