module AirflowImage

using CloudRudderThermal: compile_reference_flows, compile_room

compile_room()
compile_reference_flows()

end
