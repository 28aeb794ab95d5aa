# For CartPole-v1.
steps: 250_000
atoms: 101
batch_size: 128
episode_risk: false
