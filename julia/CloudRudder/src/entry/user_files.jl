# Users' own Julia files. Each inclusion is a module of its own, so a struct can be defined again,
# and two files can use one name. Requests and replies are encoded as in `values.jl`.

const USER_MODULES = Module[]
const USER_FILES = Set{String}()

function include_into(target::Module, path::AbstractString)
    file = abspath(dirname(something(Base.source_path(nothing), "")), path)
    push!(USER_FILES, file)
    return Base.include(target, file)
end

"Nothing flushes an embedded Julia's streams when the process ends."
function flushing(run)
    try
        return run()
    finally
        flush(stdout), flush(stderr)
    end
end

"Replies with the module's number, and with the kind of each name in it."
function include_file(_, request)
    path, prints_to_stderr = decode(request)
    prints_to_stderr && setglobal!(Base, :stdout, stderr)
    target = Module(Symbol(first(splitext(basename(path)))))
    Core.eval(target, Expr(:using, Expr(:., :CloudRudder)))
    Core.eval(target, :(include(path) = $include_into($target, path)))
    result = flushing(() -> include_into(target, path))
    push!(USER_MODULES, result isa Module ? result : target)
    return keep(encode(Any[length(USER_MODULES), invokelatest(kinds_by_name, last(USER_MODULES))]))
end

function kinds_by_name(source::Module)
    found = Dict{String, String}()
    for name in names(source; all = true)
        (startswith(String(name), '#') || name in (:eval, :include)) && continue
        isdefined(source, name) && !(getglobal(source, name) isa Module) || continue
        found[String(name)] = kind_of(getglobal(source, name))
    end
    return found
end

function kind_of(@nospecialize(value))
    for kind in (ShareLaw, Cost, Term, DispatchRule)
        value isa Type && value <: kind && return String(nameof(kind))
    end
    return value isa Function ? "function" : value isa Type ? "type" : "value"
end

"Replies with the result of a function, or with a value itself."
function call_function(_, request)
    source, name, arguments, keywords = decode(request)
    f = getglobal(USER_MODULES[source], Symbol(name))
    f isa Function || return keep(encode(f))
    named = [Symbol(key) => value for (key, value) in keywords]
    return keep(encode(flushing(() -> f(arguments...; named...))))
end

"Replies with the extension that the request describes, with all of its fields."
echo_extension(_, request) = keep(encode(decode(request)))

"From values for the first fields, and for others by name."
function build_extension(source::Int, name::String, arguments, keywords)
    return build_extension(getglobal(USER_MODULES[source], Symbol(name)), arguments, keywords)
end

function build_extension(@nospecialize(E), arguments::Vector{Any}, keywords::Dict{String, Any})
    name = nameof(E)
    fields = String[String(field) for field in fieldnames(E)]
    listed = "Its fields are: $(isempty(fields) ? "none" : join(fields, ", "))."
    refuse(problem) = throw(ExtensionError("$name $problem. $listed"))
    length(arguments) <= length(fields) || refuse("got $(length(arguments)) values")
    for (field, value) in zip(fields, arguments)
        haskey(keywords, field) ? refuse("got two values for `$field`") : (keywords[field] = value)
    end
    foreach(key -> key in fields || refuse("has no field `$key`"), keys(keywords))
    absent = filter(field -> !haskey(keywords, field), fields)
    isempty(absent) || hasmethod(E, Tuple{}) || refuse("needs a value for `$(first(absent))`")
    values = isempty(absent) ?
        Any[keywords[field] for field in fields] :
        with_defaults(E, keywords, refuse)
    for (i, value) in enumerate(values)
        # `a = 1` and `b = 0.5` must be able to share a type.
        is_generic(E, i) && value isa Union{Int, Vector{Int}} && (values[i] = float(value))
        value isa Union{Real, String, Vector{<:Real}} ||
            refuse(
                "cannot be saved with a $(typeof(value)) in `$(fields[i])`; use numbers, vectors or text",
            )
    end
    extension = try
        E(values...)
    catch exception
        exception isa Union{MethodError, InexactError} || rethrow()
        refuse("cannot hold ($(join(map(repr, values), ", ")))")
    end
    require_method(extension)
    return extension
end

"The fields that a `@kwdef` constructor comes to."
function with_defaults(@nospecialize(E), keywords::Dict{String, Any}, refuse)
    try
        made = E(; (Symbol(key) => value for (key, value) in keywords)...)
        return Any[getfield(made, i) for i in 1:nfields(made)]
    catch exception
        exception isa UndefKeywordError && refuse("needs a value for `$(exception.var)`")
        # A whole default beside a fractional value fails only for their types.
        exception isa MethodError && exception.f === E || rethrow()
        return Any[exception.args...]
    end
end

create_law(_, request) = keep(decode(request)::ShareLaw)

"The request lists pairs of a holder's name, or nothing, and an extension."
function extend_network(handle, request)
    given = Any[
        isnothing(name) ? one : Pair{String, Any}(name, one)
        for (name, one) in decode(request)
    ]
    return keep(extend(OBJECTS[handle]::Network, given))
end

"Replies with the parameters, and for each attachment its fields with their lengths and its states."
function describe_extensions(handle)
    rows = Any[]
    for (; extension, fields) in (OBJECTS[handle]::Network).extensions.attachments
        parameters = Any[
            Any[fieldname(typeof(extension), i), length(getfield(extension, i))]
            for i in fields
        ]
        push!(rows, Any[parameters, extension isa Term ? Any[keys(states(extension))...] : Any[]])
    end
    return keep(encode(Any[(OBJECTS[handle]::Network).extensions.parameters, rows]))
end
