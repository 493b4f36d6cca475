# Long work, which Python advances in slices so that Ctrl-C gets through. It keeps the buffers alive.

"Without Julia's signal handlers, the first collection on several threads would crash."
thread_count(_) = Base.JLOptions().handle_signals == 1 ? Threads.nthreads(:default) : 1

"Run `work` this many times at once. All have ended when it returns or throws."
function on_threads(work::F, count::Int) where {F}
    # They write into the caller's buffers, so none may outlive a failure of another.
    @sync for _ in 1:count
        Threads.@spawn work()
    end
end

"""
Independent parts of type `P`, which `start(number)` makes and `finish(number, part)` stores. Between
those, `advance!(part)` does a little and gives whether that was all. A part that runs away ends the
job if it `needs_all`, and is otherwise left out.
"""
struct Job{P, S, F}
    start::S
    finish::F
    count::Int
    needs_all::Bool
    under_way::Vector{Union{Pair{Int, P}, Nothing}} # by thread
    taken::Threads.Atomic{Int}
end

function Job{P}(start::S, finish::F, count::Int; needs_all::Bool) where {P, S, F}
    under_way = Vector{Union{Pair{Int, P}, Nothing}}(nothing, min(count, thread_count(0)))
    return Job{P, S, F}(start, finish, count, needs_all, under_way, Threads.Atomic{Int}(0))
end

const UNFINISHED, FINISHED, RUNAWAY = 0, 1, 2

"Go on for about `clock[1]` seconds, and then write there how much of the job is done."
advance_job(handle, clock) = advance_for!(OBJECTS[handle], clock)::Int

function advance_for!(job::Job, clock::Vector{Float64})
    (; under_way, count), deadline = job, time_ns() + round(UInt64, 1.0e9 * only(clock))
    slots, has_failed = Threads.Atomic{Int}(0), Threads.Atomic{Bool}(false)
    function work()
        slot = Threads.atomic_add!(slots, 1) + 1
        while !has_failed[]
            try
                advance_slot!(job, slot) && time_ns() < deadline || return
            catch exception
                exception isa Runaway || rethrow()
                under_way[slot] = nothing
                job.needs_all && (has_failed[] = true)
            end
        end
    end
    # The image is made on one thread, and must hold the code for several.
    needs_tasks = length(under_way) > 1 || Base.generating_output()
    needs_tasks ? on_threads(work, length(under_way)) : work()
    left = Float64(max(count - job.taken[], 0))
    for own in under_way
        isnothing(own) || (left += 1 - part_done(last(own)))
    end
    clock[1] = 1 - left / count
    is_over = job.taken[] >= count && all(isnothing, under_way)
    return has_failed[] ? RUNAWAY : is_over ? FINISHED : UNFINISHED
end

"Gives whether there was anything to do."
function advance_slot!(job::Job, slot::Int)
    own = job.under_way[slot]
    if isnothing(own)
        (number = Threads.atomic_add!(job.taken, 1) + 1) <= job.count || return false
        own = job.under_way[slot] = number => job.start(number)
    end
    advance!(last(own)) && (job.finish(first(own), last(own)); job.under_way[slot] = nothing)
    return true
end
