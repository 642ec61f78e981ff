"""Play a few generated lakes by following their Q* labels."""

import gymnasium as gym

env = gym.make(
    "pfl:Procedural-FrozenLake-v1",
    map_seed=0,
    mirror_prob=0.3,
    regenerate_on_reset=True,
    emit_q_star=True,
    render_mode="ansi",
)
for episode in range(3):
    observation, info = env.reset(seed=episode)
    terminated = truncated = False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, info = env.step(info["q_star"].argmax())
    print(f"{env.render()}Lake {env.unwrapped.map_index} paid {reward}\n")
