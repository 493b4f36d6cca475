# Entry points that hand whole models to the user's own Julia code, and take them back.

"The request is the text of a model's file, and its extensions."
function open_model(_, request)
    text, held = decode(request)
    return keep(Tuple(model_from(TOML.parse(text), held)))
end

"The handle is of a network, and of a setting or `nothing`. Replies with the text of their file."
function describe_model(handle)
    network, setting = OBJECTS[handle]
    network isa Network && setting isa Union{Setting, Nothing} ||
        throw(ExtensionError("Give a Network and its Setting, as to_julia gave them."))
    isnothing(setting) ||
        length(pack(setting)) == setting_width(network) ||
        throw(ExtensionError(
            "The setting is that of another network. Make one with Setting(network).",
        ))
    return keep(encode(model_text(network, something(setting, Setting(network)))))
end
