from sb3_extra import ACKTR, NPG, TRPO, VineTRPO
from tests.contract import contract

SMALL = {"n_steps": 8, "n_critic_updates": 2, "cg_max_steps": 3}

TestTRPO = contract(TRPO, **SMALL)
TestNPG = contract(NPG, critic_update="trust_region", **SMALL)
TestVineTRPO = contract(
    VineTRPO, refuses_memory=True, steps=96, n_branch_states=4, n_branches=3, branch_length=2, **SMALL
)
TestACKTR = contract(ACKTR, refuses_memory=True, n_steps=8, kfac_update=3, momentum=0.5)
