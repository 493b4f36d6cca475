# Halls over NumPy's arrays. Python keeps those alive for as long as it holds the handle.

using CloudRudder: ExtensionError, OBJECTS, decode, encode, expect_length, keep

function from_table(T::Type, table)
    return T(; (Symbol(key) => table[key] for key in sort!(collect(keys(table))))...)
end

"The request is a mesh, a server model and the threads. The rest are the fields of `Servers` and `Coolers`."
function create_hall(_, request, columns...)
    mesh, model, threads = decode(request)
    servers, coolers = Servers(columns[1:6]...), Coolers(columns[7:end]...)
    air = SolvedAir(from_table(RoomMesh, mesh); threads)
    return keep(Hall(from_table(ServerModel, model), servers, coolers, air))
end

"A hall of its own for the user's Julia code, which outlives Python's arrays."
create_own_hall(_, request, columns...) = create_hall(0, request, map(copy, columns)...)

"Replies with the mesh, the server model, the loads, and the coolers' supplies and flows."
function describe_hall(handle)
    hall = OBJECTS[handle]
    hall isa Hall{<:SolvedAir} && !isempty(hall.air.mesh.origin) ||
        throw(ExtensionError("Give a Hall that to_julia gave, or a changed copy of one."))
    table(value) = Dict(key => getfield(value, key) for key in propertynames(value))
    (; air, model, servers, coolers) = hall
    return keep(encode(Any[
        table(air.mesh),
        table(model),
        servers.load,
        coolers.supply,
        coolers.flow,
    ]))
end

"Sliced work, which gives 1 if the flow diverged, and then writes the place and the part of the second."
advance_hall(handle, failure) = (
    hall = OBJECTS[handle];
    keep(Sliced(() -> advance_or_note!(hall, failure)))
)

function advance_or_note!(@nospecialize(hall), failure::Vector{Float64})
    try
        advance!(hall)
        return 0
    catch exception
        exception isa Diverged || rethrow()
        failure .= (exception.place..., exception.seconds)
        return 1
    end
end

lattice_of(handle) = OBJECTS[handle].air.lattice

function read_fields(handle, out)
    lattice = lattice_of(handle)
    fields!(reshape(out, lattice.size..., 5), lattice)
    return 0
end

function read_populations(handle, out)
    own = populations(lattice_of(handle))
    copyto!(expect_length(out, length(own)), own)
    return 0
end

function write_populations(handle, saved)
    own = populations(lattice_of(handle))
    copyto!(own, expect_length(saved, length(own)))
    return 0
end
