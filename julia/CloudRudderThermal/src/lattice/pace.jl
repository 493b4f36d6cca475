# Whether threads pay depends on the lattice, the processor and whatever else it runs. So steps are
# timed, alone and shared among the threads, and the faster way is taken.

"Nanoseconds for which one way is kept, so that refilling the caches counts for little."
const SPELL = 5.0e6

"The way that is not taken seems this much faster after each spell. Its trials then cost about 1%."
const FADING = 0.995

"Threads must gain this much, since they also slow what runs between the steps."
const WORTHWHILE = 1.05

"The first spells take turns, and only the best of each way counts, since they also compile."
const OPENING = 6

"`alone` and `shared` are nanoseconds for a pair of steps."
Base.@kwdef mutable struct Pace
    is_shared::Bool = true
    alone::Float64 = Inf
    shared::Float64 = Inf
    spells::Int = 0
    spent::Float64 = 0 # in this one
    pairs::Int = 0
end

"Count one pair of steps, and at the end of a spell choose the way for the next."
function note!(pace::Pace, nanoseconds::Real)
    pace.spent += nanoseconds
    pace.pairs += 1
    pace.spent < SPELL && return pace
    latest, is_opening = pace.spent / pace.pairs, pace.spells < OPENING
    update(known) = is_opening ? min(known, latest) : revised(known, latest)
    if pace.is_shared
        pace.shared, pace.alone = update(pace.shared), FADING * pace.alone
    else
        pace.alone, pace.shared = update(pace.alone), FADING * pace.shared
    end
    pace.spells, pace.spent, pace.pairs = pace.spells + 1, 0, 0
    pace.is_shared = pace.spells < OPENING ? !pace.is_shared : WORTHWHILE * pace.shared < pace.alone
    return pace
end

"One slow spell may be chance, but a fast one is not."
function revised(known::Float64, latest::Float64)
    return latest < known / 2 ? latest : known + (min(latest, 2known) - known) / 4
end
