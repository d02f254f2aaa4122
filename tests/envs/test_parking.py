import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env

from sb3_extra.envs import Parking


def act(choice, amount):
    """The other choices' amounts are as harmful as they can be."""
    amounts = [np.float32([amount if choice == each else 1]) for each in range(3)]
    return {"choice": choice, **dict(zip(("throttle", "steering", "brake"), amounts, strict=True))}


def test_it_is_a_valid_env():
    check_env(gym.make("Parking-v0").unwrapped, skip_render_check=True)


def test_turning_driving_and_braking_parks_the_car():
    env = Parking()
    for seed in range(20):
        (observation, _), is_over, total = env.reset(seed=seed), False, 0
        while not is_over:
            speed, distance, cosine, sine = observation
            if abs(bearing := np.arctan2(sine, cosine)) > 0.01 and speed == 0:
                action = act(1, np.clip(bearing / (np.pi / 3), -1, 1))
            else:
                action = act(2, 1) if distance < 0.08 else act(0, float(speed < 0.03))
            observation, reward, terminated, truncated, info = env.step(action)
            is_over, total = terminated or truncated, total + reward
        assert terminated and info["is_success"] and total > 1


def test_rolling_over_the_target_is_no_success():
    env = Parking()
    env.reset(seed=0)
    env.restore_snapshot((0.5 + 0j, 0.1, 0))
    while not (result := env.step(act(0, 0)))[2]:
        assert not result[3]
    assert result[4] == {"is_success": False}
