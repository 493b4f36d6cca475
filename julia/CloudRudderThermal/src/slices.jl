# Long work in slices, between which its caller can act on Ctrl-C. The work runs as a task, which stops
# at the first `pause()` after its time is up. If it never gets another turn, it is garbage.

mutable struct Sliced
    const turns::Channel{UInt64} # deadlines
    const reports::Channel{Bool} # whether it has ended
    deadline::UInt64
    task::Task
    Sliced() = new(Channel{UInt64}(1), Channel{Bool}(1), 0)
end

"It does not begin before its first turn. Unless it `may_move`, it stays on this thread."
function Sliced(@nospecialize(work); may_move::Bool = false)
    sliced = Sliced()
    function run()
        sliced.deadline = take!(sliced.turns)
        task_local_storage(:sliced, sliced)
        try
            return work()
        finally
            put!(sliced.reports, true)
        end
    end
    sliced.task = may_move ? Threads.@spawn(run()) : schedule(Task(run))
    return sliced
end

function current_sliced()
    storage = current_task().storage
    isnothing(storage) && return nothing
    return get(storage::IdDict{Any, Any}, :sliced, nothing)::Union{Sliced, Nothing}
end

"A place where [`Sliced`](@ref) work may stop for a while. In any other, it does nothing."
function pause()
    sliced = current_sliced()
    (isnothing(sliced) || time_ns() < sliced.deadline) && return
    put!(sliced.reports, false)
    sliced.deadline = take!(sliced.turns)
    return
end

"Gives whether the work has ended. `fetch(sliced.task)` then has its result or its exception."
function take_turn!(sliced::Sliced, seconds::Float64)
    put!(sliced.turns, time_ns() + round(UInt64, 1.0e9seconds))
    return take!(sliced.reports)
end

"Run `work` in so many tasks. Within sliced work, they all pause together."
function on_threads(work::F, count::Int) where {F}
    whole = current_sliced()
    isnothing(whole) && return CloudRudder.on_threads(work, count)
    parts = [Sliced(work; may_move = true) for _ in 1:count]
    going = copy(parts)
    while !isempty(going)
        pause()
        foreach(part -> put!(part.turns, whole.deadline), going)
        filter!(part -> !take!(part.reports), going)
    end
    foreach(part -> wait(part.task), parts)
end
