module MachinesImage

using CloudRudderEnvs
using CloudRudderEnvs: compile_sample

# Its other baselines need other settings, or seconds of training.
compile_sample(VmTuning(); only = [:static, :cotuner])

end
