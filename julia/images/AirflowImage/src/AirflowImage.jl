module AirflowImage

using CloudRudderThermal: compile_room

compile_room()

end
