# A binary heap. Events at one instant happen in the order in which they were planned.

is_before(a, b) = a.time < b.time || (a.time == b.time && a.order < b.order)

function plan!(world, delay, kind, request, version = 0)
    event = Event(world.now + delay, world.planned += 1, kind, request, version)
    heap = push!(world.events, event)
    place = length(heap)
    while place > 1 && is_before(event, heap[place ÷ 2])
        heap[place] = heap[place ÷ 2]
        place ÷= 2
    end
    heap[place] = event
    return
end

function take_earliest!(heap)
    earliest, moved = first(heap), pop!(heap)
    place = 1
    while (child = 2place) <= length(heap)
        child += child < length(heap) && is_before(heap[child + 1], heap[child])
        is_before(heap[child], moved) || break
        heap[place] = heap[child]
        place = child
    end
    isempty(heap) || (heap[place] = moved)
    return earliest
end
