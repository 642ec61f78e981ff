# 6x6 lakes with slippery ice. From an AgentJet checkout that has pfl installed:
#   ajet --conf PATH/TO/hard.yaml --backbone verl
frozen_lake:
  frozen_lake_size: 6
  is_slippery: true
  # text: {examples: 2, format_penalty: 0.1}  # TextLake's options

ajet:
  project_name: pfl_hard
  model:
    path: Qwen/Qwen2.5-7B-Instruct
  task_reader:
    # Its training and validation tasks are the same. For held-out lakes, use the files of
    # `pfl llm tasks --preset hard` with the jsonl_dataset_file reader.
    type: random_dummy
  task_judge:
    judge_protocol: null  # The workflow gives the reward.
  rollout:
    user_workflow: pfl.llm.agentjet_plugin->FrozenLakeWorkflow
    multi_turn:
      max_steps: 20
      max_sample_per_task: 20
      expected_steps: 1
    num_repeat: 4
    temperature: 0.9
    force_disable_toolcalls: true
    compute_madness_checklist: []
    agent_madness_reward: 0.0
    max_response_length_in_one_turn: 512
    max_model_len: 22000
  data:
    train_batch_size: 128
    max_prompt_length: 4000
    max_response_length: 18000
  trainer_common:
    total_training_steps: 25
    nnodes: 1
    n_gpus_per_node: 8
    logger: tensorboard

# AgentJet's own defaults, which its launcher expects every config to include.
defaults: [verl_default, trinity_default, ajet_default, _self_]
hydra:
  searchpath:
    - file://ajet/default_config
    - file://ajet/default_config/verl
    - file://ajet/default_config/trinity
