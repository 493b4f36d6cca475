module CoolingImage

using CloudRudderEnvs
using CloudRudderEnvs: compile_sample, smallest_mesh

compile_sample(DataCenter())
compile_sample(DataCenterCFD(racks = [1], max_flows = [0.1]))
compile_sample(DataCenterCFD(racks = [1], max_flows = [0.1], mesh = smallest_mesh()))

end
