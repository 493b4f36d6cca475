# Air on a lattice. A device, be it a server or a cooler, draws through some faces and blows as much
# through others. An intake takes air at its own cell's temperature, so no heat is lost or made up.

const AIR_VISCOSITY, AIR_DIFFUSIVITY = 1.506e-5, 2.17e-5 # m²/s
const AIR_BUOYANCY = 9.82 * 3.43e-3                      # m/(s² K)

"""
A room cut into cubes. The last four vectors have a row for each piece of an opening: its device,
where the servers come before the coolers; the linear index of the cell before it; its `Face`'s
normal; and its share of the device's flow, which is negative at an intake.
"""
Base.@kwdef struct RoomMesh
    solid::Array{Bool, 3}
    cell::Float64        # its side, in metres
    pairs::Int           # of steps in a second
    temperature::Float64 # at the start
    smagorinsky::Float64 = 0.1
    devices::Vector{Int}
    cells::Vector{Int}
    normals::Vector{Int}
    shares::Vector{Float64}
    origin::String = "" # the room's file, where Python handed it over
end

struct Piece
    device::Int
    face::Int
    share::Float64
end

"`SolvedAir(mesh; threads = 1, to = identity)`. With `to = CuArray`, the lattice is on a GPU."
struct SolvedAir{L <: Lattice, C <: AbstractVector, S <: AbstractVector}
    mesh::RoomMesh
    lattice::L
    threads::Int
    intakes::Vector{Piece}
    outlets::Vector{Piece}
    probes::C                     # the cells of the faces that draw air, which come first
    readings::S                   # their temperatures
    inputs::Vector{Float32}       # the lattice's, on the CPU
    flows::Vector{Float64}        # of each device, in lattice units
    temperatures::Vector{Float64} # of its intake and then of its outlet, less the mesh's
end

function SolvedAir(mesh::RoomMesh; threads::Int = 1, to = identity)
    (; solid, cell, devices, shares), step = mesh, 1 / 2mesh.pairs
    fluid = Fluid(;
        viscosity = AIR_VISCOSITY * step / cell^2,
        diffusivity = AIR_DIFFUSIVITY * step / cell^2,
        buoyancy = AIR_BUOYANCY * step^2 / cell,
        mesh.smagorinsky,
    )
    sides = Face.(CartesianIndices(solid)[mesh.cells], mesh.normals)
    drawing = unique(sides[shares .< 0])
    faces = unique([drawing; sides])
    numbers = Dict(face => i for (i, face) in enumerate(faces))
    pieces = Piece.(devices, [numbers[face] for face in sides], shares)
    lattice = attach!(
        Lattice(solid, fluid),
        [face => Open(numbers[face] <= length(drawing)) for face in faces],
    )
    return SolvedAir(
        mesh,
        moved(to, lattice),
        threads,
        pieces[shares .< 0],
        pieces[shares .> 0],
        to([cell_at(lattice, face.place) for face in drawing]),
        to(zeros(Float32, length(drawing))),
        copy(lattice.inputs),
        zeros(maximum(devices)),
        zeros(maximum(devices)),
    )
end

"The flow passed the lattice's speed of sound, at `place` in metres and so far into the second."
struct Diverged <: Exception
    place::NTuple{3, Float64}
    seconds::Float64
end

function Diverged((; lattice, mesh)::SolvedAir, pair::Int)
    speeds = sum(abs2, view(fields(lattice), :, :, :, 1:3); dims = 4)
    return Diverged((Tuple(argmax(speeds))[1:3] .- 0.5) .* mesh.cell, pair / mesh.pairs)
end

function advance!(hall::Hall{<:SolvedAir})
    (; servers, coolers, air) = hall
    foreach(mean -> fill!(mean, 0), (servers.inlet, servers.outlet, coolers.intake, coolers.heat))
    for pair in 1:air.mesh.pairs
        pause()
        read_intakes!(air)
        pass_through_devices!(hall, pair)
        set_openings!(air)
        advance!(air.lattice; air.threads) || throw(Diverged(air, pair))
    end
    coolers.flow_before .= coolers.flow
    regulate_fans!(hall)
    return hall
end

@inline function probe!(i::Int, readings, slots, layout::Layout, probes)
    @inbounds readings[i] = temperature_of(slots, layout, probes[i])
    return nothing
end

function read_intakes!((; lattice, probes, readings, intakes, temperatures)::SolvedAir)
    each_index(probe!, length(probes), readings, lattice.slots, lattice.layout, probes)
    found = convert(Vector, readings)
    fill!(temperatures, 0)
    for (; device, face, share) in intakes
        temperatures[device] -= share * found[face]
    end
end

"Turns each device's intake temperature into that of its outlet, and adds to the second's means."
function pass_through_devices!(hall::Hall{<:SolvedAir}, pair::Int)
    (; servers, coolers), (; mesh, flows, temperatures) = hall, hall.air
    part, to_lattice = 1 / mesh.pairs, 1 / (2mesh.pairs * mesh.cell^3)
    for i in eachindex(servers.load)
        inlet = temperatures[i] + mesh.temperature
        outlet = exhale!(hall, i, inlet, part)
        servers.inlet[i] += part * inlet
        servers.outlet[i] += part * outlet
        flows[i], temperatures[i] = to_lattice * servers.flow[i], outlet - mesh.temperature
    end
    for (i, supply) in enumerate(coolers.supply)
        device = length(servers.load) + i
        # A sudden change would ring through the room, whose sound is slow and hardly damped.
        flow = coolers.flow_before[i] + pair * part * (coolers.flow[i] - coolers.flow_before[i])
        intake = temperatures[device] + mesh.temperature
        coolers.intake[i] += part * intake
        coolers.heat[i] += part * AIR_HEAT_CAPACITY * flow * (intake - supply)
        flows[device], temperatures[device] = to_lattice * flow, supply - mesh.temperature
    end
end

function set_openings!(air::SolvedAir)
    (; inputs, flows, temperatures), found = air, convert(Vector, air.readings)
    fill!(inputs, 0)
    for (; device, face, share) in air.intakes
        inputs[2face - 1] += share * flows[device]
        inputs[2face] += share * flows[device] * found[face]
    end
    for (; device, face, share) in air.outlets
        inputs[2face - 1] += share * flows[device]
        inputs[2face] += share * flows[device] * temperatures[device]
    end
    copyto!(air.lattice.inputs, inputs)
end
