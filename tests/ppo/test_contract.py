from sb3_extra import PPO
from tests.contract import contract

TestContract = contract(PPO, n_steps=8, batch_size=8, n_epochs=2)
