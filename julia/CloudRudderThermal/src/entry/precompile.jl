# This package's image has only the entry points. The solver is compiled into `julia/images`, so that
# an environment without one does not wait for it.

"""
Keep all that `work` compiles in the image that is being written. By itself, Julia would drop what is
compiled for the methods of other packages. This is how PrecompileTools does it.
"""
function compiling(work)
    @static if VERSION >= v"1.12"
        ccall(:jl_tag_newly_inferred_enable, Cvoid, ())
        invokelatest(work)
        ccall(:jl_tag_newly_inferred_disable, Cvoid, ())
    else
        Core.Compiler.Timings.reset_timings()
        Core.Compiler.__set_measure_typeinf(true)
        invokelatest(work)
        Core.Compiler.__set_measure_typeinf(false)
        Core.Compiler.Timings.close_current_timer()
        for root in Core.Compiler.Timings._timings[1].children
            precompile(root.mi_info.mi.specTypes)
        end
    end
    empty!(OBJECTS)
    return
end

"A server and a cooler, which blow in opposite directions through a box of eight cells."
function smallest_mesh()
    pieces = (devices = [1, 1, 2, 2], cells = [1, 2, 8, 7], normals = [1, 2, 2, 1])
    shares = [-1.0, 1.0, -1.0, 1.0]
    return RoomMesh(;
        solid = fill(false, 2, 2, 2),
        cell = 1,
        pairs = 2,
        temperature = 22,
        shares,
        pieces...,
    )
end

function as_table(value)
    return Dict{String, Any}(String(key) => getfield(value, key) for key in propertynames(value))
end

"Run the smallest room through the entry points."
function compile_room()
    request = encode(Any[as_table(smallest_mesh()), as_table(ServerModel()), 1])
    equipment = Servers(1; load = 1, flow = 0.01, air = 22), Coolers(1; supply = 22)
    columns = [getfield(one, key) for one in equipment for key in propertynames(one)]
    compiling() do
        hall, saved = create_hall(0, request, columns...), zeros(Float32, 8SLOTS)
        finished(advance_hall(hall, zeros(4)))
        read_fields(hall, zeros(Float32, 8 * 5))
        read_populations(hall, saved)
        write_populations(hall, saved)
    end
end

function compile_reference_flows()
    compiling() do
        for (name, number) in (
                :channel_flow => 1.0,
                :lid_driven_cavity => 10.0,
                :heated_cavity => 1.0e3,
            )
            finished(solve_reference_flow(0, encode(Any[name, 8, number])))
        end
    end
end

Base.generating_output() && CloudRudder.precompile_entries(@__MODULE__, SIGNATURES)
