# For Pendulum-v1.
steps: 20_000
gamma: 0.98
envs: 8
warmup: 500
atoms: 101
samples: 8
learning_rate: 5e-3
actor_learning_rate: 3e-3
episode_risk: false
