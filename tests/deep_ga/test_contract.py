from sb3_extra import DeepGA
from tests.contract import contract

TestContract = contract(
    DeepGA,
    steps=120,
    population_size=4,
    n_parents=2,
    mutation_std=0.1,
    n_elite_candidates=2,
    n_elite_episodes=1,
    policy_kwargs={"net_arch": [8]},
)
