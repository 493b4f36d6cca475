# A whole model as one TOML file: the network's tables, its extensions and its correction. Under
# `origin`, Python keeps what only it uses, such as the calibration, and gets that back untouched.

const MODEL_KIND, MODEL_FORMAT = "cloudrudder model for Julia", 1

"""
    read_model(path; extensions = Main) -> (; network, setting)

A model that Python saved as `NAME.julia.toml`, or that [`write_model`](@ref) wrote. The file only
names its extensions, so their structs must be defined in the module `extensions`.
"""
function read_model(path::AbstractString; extensions::Module = Main)
    refuse(problem) = throw(ArgumentError("$path: $problem"))
    cure = "Write it from Python with model.save(\"NAME.julia.toml\")."
    tables = TOML.tryparsefile(path)
    tables isa Table || refuse("this is not valid TOML (line $(tables.line)). $cure")
    get(tables, "kind", "") == MODEL_KIND || refuse("this is not a model for Julia. $cure")
    try
        tables["format_version"] <= MODEL_FORMAT ||
            refuse("its format is newer than $MODEL_FORMAT. Upgrade CloudRudder to open it.")
        held = Any[named_extension(one, extensions, refuse) for one in tables["extensions"]]
        return model_from(tables, held)
    catch exception
        exception isa ArgumentError && !startswith(exception.msg, path) && refuse(exception.msg)
        exception isa Union{KeyError, TypeError, BoundsError, MethodError} || rethrow()
        refuse(
            "it is cut off or damaged ($(first(split(sprint(showerror, exception), '\n')))). $cure",
        )
    end
end

function named_extension(table::Table, source::Module, refuse)
    name = Symbol(table["type"])
    E = isdefined(source, name) ? getglobal(source, name) : nothing
    E isa Type && E <: Extension ||
        refuse("it needs the extension $name. Include the file that defines it first.")
    narrowed(value) = value isa Vector ? numbers(value) : value
    return build_extension(E, Any[], Table(key => narrowed(one) for (key, one) in table["fields"]))
end

"`held` has an extension for each that the tables list."
function model_from(tables::Table, held::Vector{Any})
    network = read_network(tables, floats(tables["samples"]))
    holders = (get(one, "holder", nothing) for one in tables["extensions"])
    network = extend(
        network,
        Any[isnothing(name) ? one : name => one for (name, one) in zip(holders, held)]
    )
    if haskey(tables, "correction")
        own = tables["correction"]
        variant = read_enum(Variant, VARIANT_NAMES, own["variant"])
        perceptron(key) = haskey(own, key) ?
            Perceptron(listed(Int, own[key]["sizes"]), floats(own[key]["weights"])) :
            nothing
        seen = stack(floats, own["seen"])
        network = corrected(
            network,
            variant,
            perceptron("dynamics"),
            perceptron("percentile"),
            seen,
        )
    end
    haskey(tables, "shares") || return (; network, setting = Setting(network))
    return (; network, setting = Setting(network; weights = floats(tables["shares"])))
end

"""
    write_model(path, network, setting = Setting(network))

For [`read_model`](@ref), and for Python's `cloudrudder.load` and commands. It replaces no file but
one of this kind.
"""
function write_model(path::AbstractString, network::Network, setting::Setting = Setting(network))
    if isfile(path) && filesize(path) > 0
        present = TOML.tryparsefile(path)
        present isa Table && get(present, "kind", "") == MODEL_KIND ||
            throw(ArgumentError("$path is not a model for Julia, so it is left alone"))
    end
    text, target = model_text(network, setting), isfile(path) ? realpath(path) : abspath(path)
    draft = tempname(dirname(target)) # which is removed at exit, if it is still there
    write(draft, text)
    Base.Filesystem.rename(draft, target)
    return path
end

function model_text(network::Network, given::Setting)
    setting = unpack_setting(network, primals(pack(given)))
    extensions = Table[]
    for (name, one) in named_extensions(network, setting)
        fields = Table(String(key) => getfield(one, key) for key in fieldnames(typeof(one)))
        push!(
            extensions,
            table_of(; type = String(nameof(typeof(one))), role = kind_of(typeof(one)), fields),
        )
        isnothing(name) || (last(extensions)["holder"] = name)
    end
    tables = merge(
        network_tables(network, setting),
        table_of(; kind = MODEL_KIND, format_version = MODEL_FORMAT, extensions),
    )
    isempty(network.description.origin) || (tables["origin"] = network.description.origin)
    isnothing(network.correction) || (tables["correction"] = correction_table(network.correction))
    return sprint(io -> TOML.print(io, tables; sorted = true, by = key -> (key != "kind", key)))
end

function correction_table(correction::Correction)
    variant, seen = VARIANT_NAMES[Int(correction.variant) + 1], collect.(eachcol(correction.seen))
    table = table_of(; variant, seen)
    for key in (:dynamics, :percentile)
        one = getfield(correction, key)
        isnothing(one) || (table[String(key)] = table_of(; one.sizes, one.weights))
    end
    return table
end
