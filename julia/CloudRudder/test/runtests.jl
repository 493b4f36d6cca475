using CloudRudder
using CloudRudder: Dual, laplace, mean_time, pack, unpack_setting
using Random
using Test

include("networks.jl")

@testset "CloudRudder" begin
    @testset "slices" include("slices.jl")
    @testset "numerics" include("numerics.jl")
    @testset "stationary point and latency" include("fluid.jl")
    @testset "trajectories" include("trajectory.jl")
    @testset "adjoint and search step" include("adjoint.jl")
    @testset "simulation" include("simulation.jl")
    @testset "slots, timeouts and hosts" include("limits.jl")
    @testset "autoscaling" include("autoscaling.jl")
    @testset "extensions and corrections" include("extensions.jl")
    @testset "for other solvers, and model files" include("exchange.jl")
    @testset "fitting" include("fitting.jl")
end
