# What comes next: an agenda within each queue, and a tournament between the queues.

"A binary min-heap of numbers by their keys. It never shrinks, so it soon stops allocating."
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

const SORTED = 8
const Keys, Owners = NTuple{SORTED, VecElement{Float64}}, NTuple{SORTED, VecElement{Int32}}

"""
A priority queue whose least keys are sorted in vector registers, with the others in a heap. Most
queues are short, and then no branch depends on a key. Those cost a heap most of its time.
"""
mutable struct Agenda
    keys::Keys
    owners::Owners
    size::Int
    const rest::Heap
end

Agenda() = Agenda(
    ntuple(_ -> VecElement(Inf), SORTED),
    ntuple(_ -> VecElement(Int32(0)), SORTED),
    0,
    Heap(),
)

@inline least_key(agenda::Agenda) = agenda.keys[1].value

@inline filled(value) = ntuple(_ -> VecElement(value), Val(SORTED))
@inline moved_up(lanes, first) = (VecElement(first), Base.front(lanes)...)
@inline moved_down(lanes, last) = (Base.tail(lanes)..., VecElement(last))

for (Lanes, type) in ((Keys, "<$SORTED x double>"), (Owners, "<$SORTED x i32>"))
    code = """
    %above = fcmp ogt <$SORTED x double> %0, %1
    %chosen = select <$SORTED x i1> %above, $type %2, $type %3
    ret $type %chosen"""
    @eval @inline function where_above(keys::Keys, bound::Keys, yes::$Lanes, no::$Lanes)
        return Base.llvmcall($code, $Lanes, Tuple{Keys, Keys, $Lanes, $Lanes}, keys, bound, yes, no)
    end
end

@inline function add!(agenda::Agenda, key::Float64, owner::Int)
    (; keys, owners), new = agenda, filled(key)
    (agenda.size += 1) > SORTED && add_to_rest!(agenda, key, owner)
    before = moved_up(keys, -Inf)
    agenda.keys = where_above(keys, new, where_above(before, new, before, new), keys)
    shifted = where_above(before, new, moved_up(owners, Int32(0)), filled(owner % Int32))
    agenda.owners = where_above(keys, new, shifted, owners)
    return
end

@noinline function add_to_rest!(agenda::Agenda, key::Float64, owner::Int)
    greatest = last(agenda.keys).value
    key < greatest ?
        add!(agenda.rest, greatest, Int(last(agenda.owners).value)) :
        add!(agenda.rest, key, owner)
end

@inline function take_least!(agenda::Agenda)
    key, owner = (agenda.size -= 1) >= SORTED ? @noinline(take_least!(agenda.rest)) : (Inf, 0)
    (; keys, owners) = agenda
    agenda.keys, agenda.owners = moved_down(keys, key), moved_down(owners, owner % Int32)
    return keys[1].value, Int(owners[1].value)
end

function take_greatest!(agenda::Agenda)
    (; rest), lane = agenda, agenda.size
    agenda.size -= 1
    if rest.size == 0
        greatest = agenda.keys[lane].value, Int(agenda.owners[lane].value)
        agenda.keys = Base.setindex(agenda.keys, VecElement(Inf), lane)
        return greatest
    end
    place = 1
    for i in 2:rest.size
        rest.items[i][1] >= rest.items[place][1] && (place = i)
    end
    # The last of the greatest keys is a leaf, so the key that fills its place can only move up.
    greatest, moved = rest.items[place], rest.items[rest.size]
    lift!(rest.items, place, moved...)
    rest.items[rest.size] = (Inf, 0)
    rest.size -= 1
    return greatest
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
        rival = time[node ⊻ 1]
        # A load by index, since the compiler turns a choice between integers into a branch.
        winner[node >> 1] = winner[node ⊻ (rival < due)]
        node >>= 1
        due = time[node] = ifelse(rival < due, rival, due)
    end
end
