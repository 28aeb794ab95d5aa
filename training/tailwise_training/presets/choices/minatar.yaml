# For MinAtar/Breakout-v1 and the other MinAtar games.
steps: 1_000_000
envs: 32
updates: 4
warmup: 5000
atoms: 51
batch_size: 128
hidden: 128
learning_rate: 1e-3
polyak: 0.02
epsilon: 0.1
hold: 0
episode_risk: false
