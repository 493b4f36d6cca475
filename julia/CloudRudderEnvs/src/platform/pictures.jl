# A state as shapes. Coordinates run from 0 to 1, rightwards and upwards.

"What [`draw!`](@ref) adds shapes to. Colours are names or `\"#rrggbb\"`."
struct Picture
    shapes::Vector{Any}
end

Picture() = Picture([])

const BLUE, GREEN, RED, AMBER, GREY = "#0072B2", "#009E73", "#D55E00", "#E69F00", "#D5D5D5"
const PALE, INK = "#F0F0F0", "#222222"
const PALETTE = (BLUE, AMBER, GREEN, "#CC79A7", "#56B4E9", RED, "#F0E442", "#555555", "#8C6BB1")

colour_of(number::Int) = PALETTE[mod1(number, length(PALETTE))]
tenths(x) = round(x; digits = 1)

function add!(picture::Picture, kind::String, numbers, text)
    push!(picture.shapes, Any[kind, Float64[numbers...], String(text)])
    return picture
end

"A rectangle with its lower left corner at `x`, `y`."
function box!(picture::Picture, x, y, width, height, colour = BLUE)
    return add!(picture, "box", (x, y, x + width, y + height), colour)
end

"A line between two points."
line!(picture::Picture, x1, y1, x2, y2, colour = GREY) = add!(
    picture,
    "line",
    (x1, y1, x2, y2),
    colour,
)

"Text with its middle at `x`, `y`."
text!(picture::Picture, x, y, text) = add!(picture, "text", (x, y), string(text))

"Bars side by side, each with its label below and its caption above. Heights run from 0 to 1."
function bars!(picture::Picture, heights, labels, captions, colour = BLUE)
    step = 0.9 / length(heights)
    for (i, height) in enumerate(heights)
        middle, top = 0.05 + (i - 0.5) * step, 0.7 * clamp(height, 0, 1)
        box!(picture, middle - 0.35step, 0.12, 0.7step, top, colour)
        length(heights) > 16 && continue
        text!(picture, middle, 0.06, labels[i])
        text!(picture, middle, 0.16 + top, captions[i])
    end
end
