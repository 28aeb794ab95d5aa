# For ALE/Pong-v5 and the other Atari games. Its replay grows to about 7 GB.
steps: 10_000_000
envs: 16
updates: 4
warmup: 80_000
replay_size: 1_000_000
atoms: 51
batch_size: 32
hidden: 512
learning_rate: 2.5e-4
epsilon: 0.05
hold: 0
polyak: 0.002
episode_risk: false
