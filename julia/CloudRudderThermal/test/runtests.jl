# What only Julia can see. Published flows, rooms and environments are tested through Python.
using CloudRudderThermal
using CloudRudderThermal: MINUS_X, PLUS_X, PLUS_Z, Pace, advance_in_slabs!, note!, smallest_mesh
using CloudRudderThermal: populations
using Random: Xoshiro
using Test

include("plain_lattice.jl")

const AIR = (
    viscosity = 0.01,
    diffusivity = 0.02,
    smagorinsky = 0.2,
    buoyancy = 0.01,
    force = (2.0e-3, -1.0e-3, 0.0),
)

scattered(seed, size...) = rand(Xoshiro(seed), size...) .< 0.15

function with_warm_floor(solid)
    floor = filter(place -> place[3] == 1, findall(!, solid))
    lattice = attach!(Lattice(solid, Fluid(; AIR...)), Face.(floor, PLUS_Z) .=> [Heated()])
    fill!(lattice.inputs, 1)
    return lattice
end

function after(pairs, lattice; threads = 1)
    @test all(_ -> advance!(lattice; threads), 1:pairs)
    return lattice
end

"It is no `Vector`, so a lattice takes the path of a GPU's arrays. It checks every index."
struct Foreign{T} <: AbstractVector{T}
    items::Vector{T}
end
Base.size(array::Foreign) = size(array.items)
Base.getindex(array::Foreign, i::Int) = array.items[i]
Base.setindex!(array::Foreign, value, i::Int) = array.items[i] = value

function small_hall(to)
    servers, coolers = Servers(1; load = 100, flow = 0.01, air = 22), Coolers(1; supply = 20)
    coolers.flow .= 0.05
    return Hall(ServerModel(coupling = 483), servers, coolers, SolvedAir(smallest_mesh(); to))
end

@testset "CloudRudderThermal" begin
    @testset "in place and in registers, it is the textbook's scheme" for seed in 1:3
        solid = scattered(seed, 4 + 7seed, 8 - seed, 5)
        found = fields(after(10, with_warm_floor(solid)))[:, :, :, 1:4]
        wanted = plain_fields(solid, 20; AIR...)
        @test maximum(abs, wanted[:, :, :, 1:3]) > 0.005
        @test maximum(abs, found - wanted) < 2.0e-6
    end

    @testset "bands, threads and the path for GPUs change nothing" begin
        # A plane is more than one band, with stretches of open air too.
        solid = scattered(0, 90, 50, 12) .& ((1:90) .< 30)
        wanted = fields(after(4, moved(Foreign, with_warm_floor(solid))))
        alone = after(4, with_warm_floor(solid))
        @test maximum(abs, fields(alone) - wanted) < 1.0e-6
        for threads in 2:4
            shared = with_warm_floor(solid)
            @test all(_ -> advance_in_slabs!(shared, threads), 1:4)
            @test populations(shared) == populations(alone)
            @test populations(after(4, with_warm_floor(solid); threads)) == populations(alone)
        end
    end

    @testset "the pace follows the faster way, whatever threads gain or cost" for seed in 1:3
        random, pace = Xoshiro(seed), Pace()
        # One machine after another. A pair takes 0.3 ms alone, and is now and then interrupted.
        for ratio in (0.55, 1.2, 0.8, 30, 0.5, 3, 1)
            spent = least = 0.0
            for _ in 1:100_000
                alone = 3.0e5 * (1 + 0.2rand(random) + 10 * (rand(random) < 0.002))
                nanoseconds = alone * (pace.is_shared ? ratio : 1)
                note!(pace, nanoseconds)
                spent, least = spent + nanoseconds, least + alone * min(ratio, 1)
            end
            @test spent < 1.06least
        end
    end

    @testset "a slow first step does not put the threads off" begin
        pace = note!(Pace(), 1.0e9)
        foreach(_ -> note!(pace, pace.is_shared ? 6.0e6 : 1.0e7), 1:10)
        @test pace.is_shared
    end

    @testset "openings add exactly their air and their heat" for seed in 1:3
        solid = scattered(seed, 9, 6, 5)
        ends = [(1, PLUS_X, false), (9, MINUS_X, true)]
        faces = [
            Face(place, normal) => Open(draws)
            for (x, normal, draws) in ends
            for place in findall(!, solid)
            if place[1] == x
        ]
        lattice = attach!(Lattice(solid, Fluid(viscosity = 0.02, diffusivity = 0.02)), faces)
        lattice.inputs .= 0.001rand(Xoshiro(seed), length(lattice.inputs))
        found = fields(after(15, lattice))
        @test sum(found[:, :, :, 5]) ≈ 30sum(lattice.inputs[1:2:end]) rtol = 1.0e-5
        @test sum(found[:, :, :, 4]) ≈ 30sum(lattice.inputs[2:2:end]) rtol = 1.0e-5
    end

    @testset "a face needs a solid behind it" begin
        lattice = Lattice(falses(4, 4, 4), Fluid(; AIR...))
        @test_throws ArgumentError attach!(lattice, [Face(CartesianIndex(2, 2, 2), 1) => Heated()])
    end

    @testset "a runaway flow is reported while it is finite" for to in (identity, Foreign)
        lattice = moved(to, Lattice(falses(8, 1, 1), Fluid(viscosity = 0.01, force = (0, 0.01, 0))))
        @test 25 < findfirst(_ -> !advance!(lattice), 1:100) < 35
        @test all(isfinite, fields(lattice))
    end

    @testset "a hall is the same on the path for GPUs, and does not allocate on the other" begin
        own, foreign = small_hall(identity), small_hall(Foreign)
        foreach(_ -> advance!.((own, foreign)), 1:50)
        @test own.servers.inlet ≈ foreign.servers.inlet rtol = 1.0e-6
        @test own.servers.inlet[1] != 22
        @test (hall -> @allocated(advance!(hall)))(own) == 0
    end
end
