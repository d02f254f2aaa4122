from sb3_extra import PPOPenalty
from tests.contract import contract

TestContract = contract(PPOPenalty, n_steps=8, batch_size=8, n_epochs=2)
