# Long work in slices, between which its caller can act on Ctrl-C. The work runs as a task, which stops
# at the first `pause()` after its time is up. If it never gets another turn, it is garbage.

@enum Progress WORKING PAUSED ENDED

mutable struct Sliced
    const turns::Channel{UInt64} # deadlines
    const reports::Channel{Progress}
    const helpers::Vector{Sliced} # on other threads. They pause when it does
    deadline::UInt64
    progress::Progress # as far as whoever gives it turns knows
    task::Task
    Sliced() = new(Channel{UInt64}(1), Channel{Progress}(1), Sliced[], 0, PAUSED)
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
            put!(sliced.reports, ENDED)
        end
    end
    sliced.task = may_move ? Threads.@spawn(run()) : schedule(Task(run))
    return sliced
end

function resume!(sliced::Sliced, deadline::UInt64)
    sliced.progress == PAUSED || return
    sliced.progress = WORKING
    put!(sliced.turns, deadline)
    return
end

"Waits until it has paused or ended."
function has_ended!(sliced::Sliced)
    sliced.progress == WORKING && (sliced.progress = take!(sliced.reports))
    return sliced.progress == ENDED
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
    foreach(has_ended!, sliced.helpers)
    put!(sliced.reports, PAUSED)
    sliced.deadline = take!(sliced.turns)
    foreach(helper -> resume!(helper, sliced.deadline), sliced.helpers)
    return
end

"Gives whether the work has ended. `fetch(sliced.task)` then has its result or its exception."
function take_turn!(sliced::Sliced, seconds::Float64)
    resume!(sliced, time_ns() + round(UInt64, 1.0e9seconds))
    return has_ended!(sliced)
end

"Without Julia's signal handlers, the first collection on several threads would crash."
usable_threads() = Base.JLOptions().handle_signals == 1 ? Threads.nthreads(:default) : 1

"""
Run `work` this many times at once. One of them is in this task, since a thread that has gone to sleep
may take a millisecond to wake. Within sliced work, they all pause together. All have ended when it
returns or throws, since they write into the caller's buffers.
"""
function on_threads(work::F, count::Int) where {F}
    whole = current_sliced()
    if isnothing(whole)
        endless = Sliced(() -> on_threads(work, count))
        take_turn!(endless, 1.0e9)
        return wait(endless.task)
    end
    helpers = [Sliced(work; may_move = true) for _ in 2:count]
    foreach(helper -> resume!(helper, whole.deadline), helpers)
    append!(whole.helpers, helpers)
    try
        work()
    finally
        while !all(has_ended!, helpers)
            pause()
        end
        resize!(whole.helpers, length(whole.helpers) - length(helpers))
    end
    return foreach(helper -> wait(helper.task), helpers)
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
    tasks = Base.generating_output() ? 2 : min(threads, count)
    tasks > 1 ? on_threads(take_some, tasks) : take_some()
    return
end
