# Flows whose answers are known, each run until it is steady. z is up, and y is periodic.

const PLUS_X, MINUS_X, PLUS_Z, MINUS_Z = 1, 2, 5, 6

square(cells::Int, fluid::Fluid) = Lattice(falses(cells, 1, cells), fluid)

"The fields, once no speed changes by `tolerance` of the highest in `period` steps."
function steady_fields!(lattice::Lattice, period::Real, tolerance::Real)
    before = fields(lattice)
    for _ in 1:1000
        for _ in 1:cld(period, 2)
            advance!(lattice) || error("the flow diverged")
            pause()
        end
        now = fields(lattice)
        speeds = view(now, :, :, :, 1:3)
        change = maximum(abs, speeds - view(before, :, :, :, 1:3))
        change <= tolerance * maximum(abs, speeds) && return now
        before = now
    end
    error("the flow did not settle")
end

"The speeds across a channel that a force drives, over the exact peak."
function channel_flow(cells::Int, relaxation_time::Real)
    viscosity, peak = (relaxation_time - 0.5) / 3, 0.05
    fluid = Fluid(; viscosity, force = (0, 8viscosity * peak / cells^2, 0))
    lattice = Lattice(falses(cells, 1, 1), fluid)
    return steady_fields!(lattice, cells^2 / viscosity, 1.0e-6)[:, 1, 1, 2] / peak
end

"The horizontal and the vertical speeds in a square whose lid slides along x, over the lid's."
function lid_driven_cavity(cells::Int, reynolds::Real)
    lid = 0.1
    lattice = square(cells, Fluid(viscosity = lid * cells / reynolds))
    attach!(
        lattice,
        [Face(CartesianIndex(x, 1, cells), MINUS_Z) => Sliding(PLUS_X) for x in 1:cells],
    )
    fill!(lattice.inputs, lid)
    found = steady_fields!(lattice, 4cells / lid, 2.0e-4) / lid
    return found[:, 1, :, 1], found[:, 1, :, 3]
end

"""
The horizontal and the vertical speeds and the temperature in a square of air, with its left wall at
1/2 and its right at -1/2. Speeds are in units of the diffusivity over the side.
"""
function heated_cavity(cells::Int, rayleigh::Real)
    prandtl = 0.71
    # The speed of free fall sets the Mach number, and the viscosity must stay moderate too.
    viscosity = min(0.15 * cells * sqrt(prandtl / rayleigh), 0.1)
    diffusivity = viscosity / prandtl
    buoyancy = rayleigh * viscosity * diffusivity / cells^3
    lattice = square(cells, Fluid(; viscosity, diffusivity, buoyancy))
    for (x, normal, temperature) in ((1, PLUS_X, 0.5), (cells, MINUS_X, -0.5))
        attach!(lattice, [Face(CartesianIndex(x, 1, z), normal) => Heated() for z in 1:cells])
        lattice.inputs[(end - cells + 1):end] .= temperature
    end
    found, unit = steady_fields!(lattice, 0.02cells^2 / diffusivity, 2.0e-4), diffusivity / cells
    return found[:, 1, :, 1] / unit, found[:, 1, :, 3] / unit, found[:, 1, :, 4]
end
