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
@noinline function pause()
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

"Without Julia's signal handlers, the first collection on several threads would crash."
usable_threads() = Base.JLOptions().handle_signals == 1 ? Threads.nthreads(:default) : 1

"""
Run `work` this many times at once. Within sliced work, they all pause together. All have ended when
it returns or throws, since they write into the caller's buffers.
"""
function on_threads(work::F, count::Int) where {F}
    whole = current_sliced()
    if isnothing(whole)
        return @sync for _ in 1:count
            Threads.@spawn work()
        end
    end
    parts = [Sliced(work; may_move = true) for _ in 1:count]
    going = copy(parts)
    while !isempty(going)
        pause()
        foreach(part -> put!(part.turns, whole.deadline), going)
        filter!(part -> !take!(part.reports), going)
    end
    foreach(part -> wait(part.task), parts)
end

"Call `work(i)` for each `i` in `1:count`. Each thread takes the next as soon as it is free."
function each_on_threads(work::F, count::Int, threads::Int = usable_threads()) where {F}
    taken = Threads.Atomic{Int}(0)
    function take_some()
        while (i = Threads.atomic_add!(taken, 1) + 1) <= count
            work(i)
            pause()
        end
    end
    # The image is made on one thread, and must hold the code for several.
    needs_tasks = min(threads, count) > 1 || Base.generating_output()
    needs_tasks ? on_threads(take_some, min(threads, count)) : take_some()
    return
end
