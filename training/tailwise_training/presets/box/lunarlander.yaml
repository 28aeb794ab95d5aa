# For LunarLanderContinuous-v3.
steps: 250_000
envs: 16
updates: 2
atoms: 101
samples: 8
episode_risk: false
