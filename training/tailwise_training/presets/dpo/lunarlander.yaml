# For LunarLanderContinuous-v3.
steps: 200_000
gamma: 0.995
envs: 16
updates: 2
atoms: 101
samples: 8
episode_risk: false
