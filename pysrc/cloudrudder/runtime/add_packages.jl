# Fills the active project, a draft, as the `request.toml` in it asks. See `adding.py`.
import Pkg, TOML

const DRAFT = dirname(Base.active_project())
const REQUEST = TOML.parsefile(joinpath(DRAFT, "request.toml"))

save(name, tables) = open(io -> TOML.print(io, tables), joinpath(DRAFT, name), "w")

"Start from an earlier project's packages, at their versions."
function project_from(folder)
    file = isempty(folder) ? false : Base.locate_project_file(folder)
    manifest_file = file isa String ? Base.project_file_manifest_path(file) : nothing
    isnothing(manifest_file) && return nothing
    manifest = TOML.parsefile(manifest_file)
    for entry in Iterators.flatten(values(get(manifest, "deps", Dict())))
        haskey(entry, "path") && (entry["path"] = abspath(dirname(manifest_file), entry["path"]))
    end
    save("Manifest.toml", manifest)
    return filter(in(("deps", "compat", "preferences")) ∘ first, TOML.parsefile(file))
end

project = @something project_from(REQUEST["own"]) project_from(REQUEST["base"]) Dict{String, Any}()
present = Pkg.Types.read_manifest(joinpath(DRAFT, "Manifest.toml"))

"Pkg would upgrade a package that is named, also where it is in use as another's dependency."
function kept_version(name, wanted)
    found = [
        one.version
        for one in values(present)
        if one.name == name && !isnothing(one.tree_hash)
    ]
    bound = haskey(wanted, "version") ? Pkg.Types.semver_spec(wanted["version"]) : found
    is_kept = !isempty(found) &&
        first(found) in bound &&
        isdisjoint(keys(wanted), ("path", "url", "rev"))
    return is_kept ? (; version = first(found)) : (;)
end

developed, added = Pkg.PackageSpec[], Pkg.PackageSpec[]
for (name, wanted) in REQUEST["packages"]
    section(key) = get!(project, key, Dict{String, Any}())
    # A bound may name only what is a dependency already.
    for (key, title) in ("uuid" => "deps", "version" => "compat", "preferences" => "preferences")
        haskey(wanted, key) && (section(title)[name] = wanted[key])
    end
    source = (
        Symbol(key) => wanted[key]
        for key in ("uuid", "path", "subdir", "url", "rev")
        if haskey(wanted, key)
    )
    push!(
        get(wanted, "dev", false) ? developed : added,
        Pkg.PackageSpec(; name, source..., kept_version(name, wanted)...),
    )
end
save("Project.toml", project)

# The user's project comes first on the load path, so its versions are those that will be loaded.
preserve = isempty(REQUEST["base"]) ? Pkg.PRESERVE_TIERED : Pkg.PRESERVE_ALL
withenv("JULIA_PKG_PRECOMPILE_AUTO" => "0") do
    isempty(developed) || Pkg.develop(developed; preserve)
    isempty(added) || Pkg.add(added; preserve)
end
Pkg.precompile(; strict = true)
foreach(name -> Base.require(Main, Symbol(name)), ["CloudRudder"; REQUEST["load"]])
