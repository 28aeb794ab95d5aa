# For Hopper-v5, HalfCheetah-v5, Walker2d-v5, Ant-v5 and Humanoid-v5.
steps: 1_000_000
episode_risk: false
