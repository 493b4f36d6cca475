module NetworksImage

using CloudRudderEnvs
using CloudRudderEnvs: FlowSizes, compile_sample

compile_sample(PacketRouting())
compile_sample(FlowScheduling(workloads = [FlowSizes(bytes = [1.0e8], cdf = [1])]))

end
