module NetworksImage

using CloudRudderEnvs
using CloudRudderEnvs: FlowSizes, RateCurve, compile_sample

compile_sample(PacketRouting())
compile_sample(VideoStreaming(traces = [RateCurve([0, 1], [0, 1.0e5])]))
compile_sample(SessionRouting())
compile_sample(FlowScheduling(workloads = [FlowSizes(bytes = [1.0e8], cdf = [1])]))

end
