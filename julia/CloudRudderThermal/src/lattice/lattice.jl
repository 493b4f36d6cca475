# A box of cells. They lie in one flat vector, with a solid cell after each row and a solid row after
# each plane, so a register's worth of cells may run from one row into the next.

"Changes what a solid sends back to a cell: `sign` times that, plus `weight` times an input."
struct Link
    cell::Int
    near::Int
    far::Int
    sign::Float32
    weight::Float32
    input::Int
end

"What a register's worth of cells holds."
@enum Stretch::UInt8 ALL_SOLID NEAR_WALL OPEN_AIR

"""
    Lattice(solid, fluid)

Still air in the cells where `solid` is false, inside walls. An axis of one cell is periodic.
[`attach!`](@ref) gives it moving walls, heated walls and openings, and [`advance!`](@ref) runs it.
"""
struct Lattice{F <: Fluid, S <: AbstractVector, B <: AbstractVector, L <: AbstractVector}
    size::NTuple{3, Int}
    layout::Layout
    plane::Int  # the length of one, in whole cache lines
    margin::Int # before the first plane and after the last
    fluid::F
    slots::S
    flags::B
    stretches::Vector{Stretch}
    links::L                  # in the order of their cells
    links_before::Vector{Int} # each stretch
    inputs::S
    pace::Pace
end

const CACHE_LINE = 16 # numbers

whole_lines(count::Int) = CACHE_LINE * cld(count, CACHE_LINE)

function Lattice(solid::AbstractArray{Bool, 3}, fluid::Fluid)
    nx, ny, nz = size(solid)
    plane = whole_lines((nx + 1) * (ny == 1 ? 1 : ny + 1))
    strides = (1, nx + 1, plane) .* (size(solid) .> 1)
    margin = whole_lines(sum(strides))
    # An odd number of lines between slots spreads them over the cache's sets.
    layout = Layout(strides, (2margin + nz * plane) | CACHE_LINE)
    slots = zeros_on_huge_pages(layout.slot * slot_count(fluid))
    flags, stretches = fill(SOLID, layout.slot), fill(ALL_SOLID, layout.slot ÷ LANES)
    no_links = Link[], zeros(Int, length(stretches) + 1), Float32[]
    lattice = Lattice(
        size(solid),
        layout,
        plane,
        margin,
        fluid,
        slots,
        flags,
        stretches,
        no_links...,
        Pace(),
    )
    mark_walls!(lattice, solid)
    return lattice
end

function mark_walls!(lattice::Lattice, solid)
    (; flags, layout, stretches) = lattice
    for place in CartesianIndices(solid)
        solid[place] || (flags[cell_at(lattice, place)] = 0)
    end
    for direction in 1:18
        step = offset(layout, direction)
        for cell in eachindex(flags)
            is_wall = flags[cell] != SOLID && flags[cell - step] == SOLID
            is_wall && (flags[cell] |= wall_bit(direction))
        end
    end
    for (i, own) in enumerate(Iterators.partition(flags, LANES))
        stretches[i] = all(==(SOLID), own) ? ALL_SOLID : all(iszero, own) ? OPEN_AIR : NEAR_WALL
    end
end

function cell_at(lattice::Lattice, place::CartesianIndex{3})
    return lattice.margin + 1 + sum((Tuple(place) .- 1) .* lattice.layout.strides)
end

@inline function temperature_of(slots, layout::Layout, cell::Int)
    return total(departures(slots, layout, cell, HEAT, Val(3)))
end

"""
    fields(lattice) -> array

By x, y and z: the three components of the velocity, the temperature, and the density less 1. All
are 0 in solids.
"""
fields(lattice::Lattice) = fields!(zeros(Float32, lattice.size..., 5), lattice)

function fields!(out::AbstractArray{Float32, 4}, lattice::Lattice)
    (; layout, fluid) = lattice
    slots, flags = convert(Vector, lattice.slots), convert(Vector, lattice.flags)
    for place in CartesianIndices(lattice.size)
        cell = cell_at(lattice, place)
        f = departures(slots, layout, cell, FLOW, Val(9))
        temperature = isnothing(fluid.diffusivity) ? 0.0f0 : temperature_of(slots, layout, cell)
        # The collision has added the whole force, of which half belongs to this moment.
        velocity = momentum(f) .- acceleration(fluid, temperature) ./ 2
        for (field, value) in enumerate((velocity..., temperature, total(f)))
            out[place, field] = flags[cell] == SOLID ? 0 : value
        end
    end
    return out
end

"The slots by x, y, z and slot, without their padding. They are all the state that a lattice has."
function populations(lattice::Lattice)
    (; size, layout, margin, plane, slots) = lattice
    planes = view(reshape(slots, layout.slot, :), margin .+ (1:(size[3] * plane)), :)
    rows = view(reshape(planes, plane, size[3], :), 1:((size[1] + 1) * size[2]), :, :)
    return view(reshape(rows, size[1] + 1, size[2], size[3], :), 1:size[1], :, :, :)
end
