# Workers and connections: so many, first come, first served.

"Returns `:taken`, `:waiting` or `:refused`."
function ask!(slots, request)
    if slots.held < slots.size
        slots.held += 1
        return :taken
    end
    length(slots.waiting) >= slots.bound && return :refused
    push!(slots.waiting, request)
    return :waiting
end

"The slot passes straight to the first that waits, which goes on with an event of this kind."
function give_back!(world, slots, kind)
    if isempty(slots.waiting)
        slots.held -= 1
    else
        plan!(world, 0.0, kind, popfirst!(slots.waiting))
    end
    return
end
