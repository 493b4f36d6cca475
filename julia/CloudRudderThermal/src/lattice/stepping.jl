# Steps come in pairs, far and then near. On a CPU both are one pass through memory: the near step
# follows a plane and a row behind the far one, through cells that are still in the cache.

"The square of the lattice's speed of sound. A flow that reaches it is lost."
const SONIC = Float32(1 / 3)

"Cells in a band. What a sweep holds of one fits a core's own cache."
const BAND = 4096

"Cells by which the far step asks for memory ahead of its need."
const LEAD = 64

"Fewer cells than this do not repay waking a thread."
const CELLS_PER_THREAD = 8000

"""
    advance!(lattice; threads = 1) -> is_sound

Take two steps. Gives false once a speed has passed that of sound, while all numbers are still
finite. The threads are used only while they save time, and make no difference to the result.
"""
function advance!(lattice::Lattice{<:Fluid, Vector{Float32}}; threads::Int = 1)
    count = clamp(min(lattice.size[3] ÷ 3, prod(lattice.size) ÷ CELLS_PER_THREAD), 1, threads)
    count == 1 && return advance_in_slabs!(lattice, 1)
    began = time_ns()
    is_sound = advance_in_slabs!(lattice, lattice.pace.is_shared ? count : 1)
    note!(lattice.pace, time_ns() - began)
    return is_sound
end

function advance_in_slabs!(lattice::Lattice, count::Int)
    (; slots, links, inputs), planes = lattice, lattice.size[3]
    foreach(i -> apply_link!(i, slots, links, inputs, false), eachindex(links))
    count == 1 && return sweep!(lattice, 1:planes)
    slab(i) = ((i - 1) * planes ÷ count + 1):(i * planes ÷ count)
    return all_at_once(i -> sweep!(lattice, slab(i)), count) &
        all_at_once(i -> finish_seams!(lattice, slab(i)), count)
end

"Whether `work` gave true for all of `1:count`."
function all_at_once(work::F, count::Int) where {F}
    others = [Threads.@spawn(work(i)) for i in 2:count]
    return work(1) & all(map(fetch, others))::Bool
end

"Planes next to another slab must wait for its far step."
is_seam(lattice::Lattice, slab, z::Int) = 1 < z == first(slab) || last(slab) == z < lattice.size[3]

function sweep!(lattice::Lattice, slab::UnitRange{Int})
    (; slots, links, links_before, inputs) = lattice
    lag, is_sound = whole_lines(lattice.layout.strides[2] + 1), true
    # Far from a disturbance, the first ripples are small enough to be subnormal, and slow.
    flushed_before = get_zero_subnormals()
    set_zero_subnormals(true)
    for start in 0:BAND:(lattice.plane + lag - 1), z in first(slab):(last(slab) + 1)
        if z in slab
            ahead = stretches_in(lattice, z, start, start + BAND)
            is_sound &= update_stretches!(lattice, ahead, Val(true))
            for i in (links_before[first(ahead)] + 1):links_before[last(ahead) + 1]
                apply_link!(i, slots, links, inputs, true)
            end
        end
        if z - 1 in slab && !is_seam(lattice, slab, z - 1)
            behind = stretches_in(lattice, z - 1, start - lag, start - lag + BAND)
            is_sound &= update_stretches!(lattice, behind, Val(false))
        end
    end
    set_zero_subnormals(flushed_before)
    return is_sound
end

function finish_seams!(lattice::Lattice, slab::UnitRange{Int})
    flushed_before, is_sound = get_zero_subnormals(), true
    set_zero_subnormals(true)
    for z in slab
        is_seam(lattice, slab, z) || continue
        whole = stretches_in(lattice, z, 0, lattice.plane)
        is_sound &= update_stretches!(lattice, whole, Val(false))
    end
    set_zero_subnormals(flushed_before)
    return is_sound
end

"Those between two distances from the start of a plane."
function stretches_in((; margin, plane)::Lattice, z::Int, from::Int, to::Int)
    before = margin + (z - 1) * plane
    return ((before + clamp(from, 0, plane)) ÷ LANES + 1):((before + clamp(to, 0, plane)) ÷ LANES)
end

@noinline function update_stretches!(lattice::Lattice, range, ::Val{IsFar}) where {IsFar}
    (; slots, layout, fluid, flags, stretches), fastest = lattice, Floats(0)
    for i in range
        cell, stretch = (i - 1) * LANES + 1, @inbounds stretches[i]
        stretch == ALL_SOLID && continue
        IsFar && prefetch_stretch(lattice, cell + LEAD)
        speed = if stretch == OPEN_AIR
            update_cell!(Floats, slots, layout, fluid, cell, nothing, IsFar)
        else
            update_cell!(Floats, slots, layout, fluid, cell, load(Floats, flags, cell), IsFar)
        end
        fastest = larger(fastest, speed)
    end
    return !exceeds(fastest, SONIC)
end

"The processor foresees regular streams by itself, but not the scattered reads at walls."
@inline function prefetch_stretch((; slots, layout, fluid, flags, stretches)::Lattice, cell::Int)
    is_near_wall = get(stretches, cell ÷ LANES + 1, ALL_SOLID) == NEAR_WALL
    is_near_wall && prefetch(flags, cell)
    unrolled(Val(slot_count(fluid))) do number
        kind = number > HEAT ? HEAT : FLOW
        direction = number - 1 - kind
        prefetch(slots, address(layout, cell, kind, direction, direction > 0))
        # All other near slots were far ones of this plane or the one below.
        is_downward = direction > 0 && velocity_of(direction)[3] < 0
        is_downward &&
            is_near_wall &&
            prefetch(slots, address(layout, cell, kind, direction, false))
        return nothing
    end
end

# Any other kind of array, such as a GPU's, goes cell by cell through `each_index`.

"Call `work(i, array, arguments...)` for each `i` in `1:count`, in any order, where `array` is."
function each_index(work::F, count::Int, arguments...) where {F}
    foreach(i -> work(i, arguments...), 1:count)
end

"A copy whose arrays are `to(array)`, such as `CuArray`. Attach its faces first."
function moved(to, lattice::Lattice)
    own(name) = name in (:slots, :flags, :links, :inputs) ? to : identity
    return Lattice((own(name)(getfield(lattice, name)) for name in fieldnames(Lattice))...)
end

function advance!(lattice::Lattice; threads::Int = 1)
    (; slots, layout, fluid, flags, links, inputs) = lattice
    alarm = fill!(similar(slots, 1), 0)
    for is_far in (true, false)
        each_index(apply_link!, length(links), slots, links, inputs, !is_far)
        each_index(update_one!, length(flags), slots, layout, fluid, flags, alarm, Val(is_far))
    end
    return iszero(only(Array(alarm)))
end

@inline function update_one!(cell, slots, layout, fluid, flags, alarm, ::Val{IsFar}) where {IsFar}
    N = eltype(slots)
    own = load(N, flags, cell)
    own == SOLID && return nothing
    # Clearing the bit tells the compiler that this is no solid, which spares it 26 loads.
    speed = update_cell!(N, slots, layout, fluid, cell, own & ~SOLID, IsFar)
    exceeds(speed, SONIC) && store!(alarm, 1, N(1))
    return nothing
end
