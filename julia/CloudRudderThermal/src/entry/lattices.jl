# Bare lattices, for validation and for timing.

using CloudRudder: encode

const REFERENCE_FLOWS = (; channel_flow, lid_driven_cavity, heated_cavity)

"The request is the flow's name, its cells, and its relaxation time, Reynolds or Rayleigh number."
function solve_reference_flow(_, request)
    name, cells, number = decode(request)
    return keep(Sliced(() -> keep(encode(REFERENCE_FLOWS[Symbol(name)](cells, number)))))
end

"The request is the solid cells, and the keywords of a `Fluid`."
function create_lattice(_, request)
    solid, fluid = decode(request)
    return keep(Lattice(solid, from_table(Fluid, fluid)))
end

"`plan` is the pairs of steps and the threads. Gives the pairs that were sound."
function advance_lattice(handle, plan)
    return count(_ -> advance!(OBJECTS[handle]; threads = plan[2])::Bool, 1:plan[1])
end
