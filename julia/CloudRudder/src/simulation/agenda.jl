# What comes next: a heap within each queue, and a tournament between the queues.

"A binary min-heap of visits' numbers. It never shrinks, so it soon stops allocating."
mutable struct Heap
    items::Memory{Tuple{Float64, Int}} # a Vector would be one more miss of the cache
    size::Int
end

Heap() = Heap(fill!(Memory{Tuple{Float64, Int}}(undef, 8), (Inf, 0)), 0)

@noinline grow!(heap::Heap) = heap.items = copyto!(similar(heap.items, 2heap.size), heap.items)

@inline least_key(heap::Heap) = @inbounds heap.items[1][1]

@inline function add!(heap::Heap, key::Float64, visit::Int)
    hole = heap.size += 1
    hole > length(heap.items) && grow!(heap)
    lift!(heap.items, hole, key, visit)
end

@inline function lift!(items, hole::Int, key::Float64, visit::Int)
    @inbounds while hole > 1 && items[hole >> 1][1] > key
        items[hole] = items[hole >> 1]
        hole >>= 1
    end
    @inbounds items[hole] = (key, visit)
    return
end

@inline function take_least!(heap::Heap)
    items = heap.items
    @inbounds least, moved = items[1], items[heap.size]
    heap.size -= 1
    replace_least!(heap, moved...)
    @inbounds items[heap.size + 1] = (Inf, 0) # an empty heap's least key is Inf
    return least
end

@inline function replace_least!(heap::Heap, key::Float64, visit::Int)
    (; items, size), hole = heap, 1
    @inbounds while 2hole <= size
        child = 2hole + ((2hole < size) & (items[2hole + 1][1] < items[2hole][1]))
        items[child][1] < key || break
        items[hole] = items[child]
        hole = child
    end
    @inbounds items[hole] = (key, visit)
    return
end

"Node i holds the earlier of nodes 2i and 2i + 1. The leaves are the queues."
struct Tournament
    time::Vector{Float64}
    winner::Vector{Int}
    before_leaves::Int
end

function Tournament(count::Int)
    leaves = nextpow(2, count)
    winner = zeros(Int, 2leaves - 1)
    for queue in 1:count
        winner[leaves - 1 + queue] = queue
    end
    return Tournament(fill(Inf, 2leaves - 1), winner, leaves - 1)
end

@inline function reschedule!(tournament::Tournament, queue::Int, due::Float64)
    (; time, winner) = tournament
    node = tournament.before_leaves + queue
    @inbounds time[node] = due
    @inbounds while node > 1
        rival = node ⊻ 1
        queue = ifelse(time[rival] < due, winner[rival], queue)
        due = ifelse(time[rival] < due, time[rival], due)
        node >>= 1
        time[node], winner[node] = due, queue
    end
end
