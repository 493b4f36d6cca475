# Entry points that let this Julia see and load packages beyond the standard library.

"The TOML text lists folders to add, and may name a project to activate."
function set_paths(_, text)
    request = TOML.parse(String(copy(text)))
    haskey(request, "project") && Base.set_active_project(request["project"]::String)
    union!(LOAD_PATH, listed(String, request["load_path"]))
    copy!(DEPOT_PATH, union(listed(String, request["depots"]), DEPOT_PATH))
    return 0
end

function has_package(_, name)
    package = Base.identify_package(String(copy(name)))
    return Int(!isnothing(package) && !isnothing(Base.locate_package(package)))
end

"Writes the active project's file. Returns its length."
function active_project(_, path)
    own = codeunits(something(Base.active_project(), ""))
    copyto!(path, own)
    return length(own)
end

"Load a package, and fill `table` with its entry points if it has any."
function load_package(_, name, table)
    package = Base.require(Main, Symbol(String(copy(name))))
    isempty(table) && return 0
    invokelatest(invokelatest(getglobal, package, :fill_entry_table), Ptr{Cvoid}(pointer(table)))
    return 0
end
