"""
Heat in a data centre: servers, coolers, and three models of the air between them.

A [`Hall`](@ref) moves in steps of a second. Its air is [`SolvedAir`](@ref), on a lattice-Boltzmann
[`Lattice`](@ref), or [`FittedAir`](@ref), which is fitted to that, or [`MixedAir`](@ref).
"""
module CloudRudderThermal

using CloudRudder: CloudRudder, Sliced, finished, pause

export Lattice, Fluid, Face, Sliding, Heated, Open, attach!, advance!, fields, moved
export Hall,
    ServerModel,
    Servers,
    Coolers,
    MixedAir,
    SolvedAir,
    RoomMesh,
    FittedAir,
    Mixing,
    Diverged
public channel_flow, lid_driven_cavity, heated_cavity, populations, settle!

include("lattice/lanes.jl")
include("lattice/collision.jl")
include("lattice/cell.jl")
include("lattice/pace.jl")
include("lattice/lattice.jl")
include("lattice/faces.jl")
include("lattice/stepping.jl")
include("lattice/reference_flows.jl")

include("cooling/equipment.jl")
include("cooling/mixed_air.jl")
include("cooling/solved_air.jl")
include("cooling/fitted_air.jl")

include("entry/halls.jl")
include("entry/lattices.jl")
include("entry/table.jl")
include("entry/precompile.jl")

end
