# Slots in the simulator. A visit that finds none free joins a line, and is made ready again once it
# has been handed one. It then comes by the same way as before, and passes.

@kwdef mutable struct Line
    const slots::Slots
    first::Int = 0
    last::Int = 0
    busy::Int = 0
    waiting::Int = 0
    updated::Float64 = 0.0
    busy_seconds::Float64 = 0.0
    waiting_seconds::Float64 = 0.0
    waiting_at_start::Int = 0
end

@inline function catch_up!(line::Line, now::Float64)
    line.busy_seconds += (now - line.updated) * line.busy
    line.waiting_seconds += (now - line.updated) * line.waiting
    line.updated = now
end

@enum Admission TAKEN WAITING TURNED_AWAY

@inline function take_slot!(line::Line, now::Float64, visit::Visit, visits::Vector{Visit})
    catch_up!(line, now)
    line.busy < line.slots.size && (line.busy += 1; return TAKEN)
    line.waiting < line.slots.queue || return TURNED_AWAY
    line.waiting == 0 ? (line.first = visit.index) : (visits[line.last].next_in_line = visit.index)
    line.last = visit.index
    line.waiting += 1
    return WAITING
end

"The visit that gets the slot next, or 0."
@inline function give_back_slot!(line::Line, now::Float64, visits::Vector{Visit})
    catch_up!(line, now)
    line.waiting == 0 && (line.busy -= 1; return 0)
    next = line.first
    line.first = visits[next].next_in_line
    line.waiting -= 1
    return next
end
