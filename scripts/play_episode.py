"""Plays one episode of Inventory for the best worst 10%: play_episode.py HOST:PORT MODEL."""

import sys

import gymnasium

from tailwise import Client, CVaR

address, model = sys.argv[1:]
env = gymnasium.make("tailwise_training:tailwise/Inventory-v0")
episode = Client(address).policy(model).episode(CVaR(0.1))

observation = env.reset(seed=0)[0]
reward, total, over = None, 0.0, False
print("step  stock  order  CVaR 0.1 of the total  reward")
while not over:
    decision = episode.act(observation, reward)
    step, stock = observation
    observation, reward, over = env.step(decision.action)[:3]
    total += float(reward)
    print(f"{step:4.0f}  {stock:5.0f}  {decision.action:5}  {decision.score:21.1f}  {reward:6.0f}")
print(f"Total, with discount {decision.discount:g}: {total:g}")
