# For Hopper-v5, HalfCheetah-v5, Walker2d-v5, Ant-v5 and Humanoid-v5.
steps: 1_000_000
envs: 8
updates: 2
atoms: 101
samples: 8
walk: 8
epsilon: 0.02
episode_risk: false
