# The entry points, in the notation of CloudRudder's `entry/table.jl`. All but one go through
# `invokelatest`, since they may meet types that a user's file has added since.

const SIGNATURES = [:step_batch => ""]

const FURTHER_SIGNATURES = [
    :create_environment => "b",
    :describe_environment => "",
    :list_environments => "b",
    :list_settings => "",
    :create_batch => "ibIFSSFBBBFFFBI",
    :reset_batch => "ii",
    :take_snapshot => "",
    :restore_snapshot => "i",
    :pack_object => "",
    :unpack_object => "b",
    :create_player => "b",
    :write_actions => "i",
    :play_batch => "i",
    :episode_bounds => "F",
    :draw_copy => "i",
    :copy_details => "i",
    :learn_action_values => "biFFF",
    :learn_state_values => "bifFFF",
    :average_state_returns => "fifFF",
    :count_transitions => "iFFF",
    :learn_bandits => "fiFF",
    :create_observer => "b",
    :observer_weights => "",
    :observer_choices => "isbI",
    :graph_gradient => "iifS",
    :create_ppo => "b",
    :create_rollout => "i",
    :improve_ppo => "ibF",
    :ppo_policy => "",
    :create_population => "b",
    :play_population => "if",
    :create_scheduling => "i",
    :schedule_greedily => "b",
    :improve_schedule => "fF",
    :schedule_bound => "",
    :best_schedule => "",
]

Queueing.define_entries(@__MODULE__, SIGNATURES, FURTHER_SIGNATURES)
