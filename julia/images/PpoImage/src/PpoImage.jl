module PpoImage

using CloudRudderEnvs: compile_ppo

compile_ppo()

end
