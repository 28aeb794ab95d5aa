# For MinAtar/Breakout-v1 and the other MinAtar games.
steps: 1_000_000
envs: 32
updates: 2
warmup: 5000
atoms: 51
batch_size: 128
hidden: 128
learning_rate: 1e-3
episode_risk: false
