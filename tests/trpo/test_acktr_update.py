"""Several whole updates of ACKTR, against dense Kronecker products and torch's autograd in double precision."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from torch.distributions import Categorical, Independent, Normal

from sb3_extra import ACKTR
from tests.helpers import History, buffer_observations, collect, toy_envs

SPACES = {"discrete": spaces.Discrete(3), "box": spaces.Box(-1, 1, (2,), np.float32)}
ENT_COEF, VF_COEF, VF_FISHER_COEF, DAMPING, DECAY, MOMENTUM, REFRESH = 0.4, 0.3, 1.5, 0.02, 0.6, 0.7, 3
ACTOR, CRITIC = ("mlp_extractor.policy_net.0", "action_net"), ("mlp_extractor.value_net.0", "value_net")


def blocks_of(policy):
    """Each layer as one matrix with its bias for the last column, and log σ if there is one."""
    state = {name: each.cpu().double() for name, each in policy.state_dict().items()}
    blocks = {name: th.column_stack((state[f"{name}.weight"], state[f"{name}.bias"])) for name in ACTOR + CRITIC}
    return blocks | {name: each for name, each in state.items() if name == "log_std"}


def damped_kronecker(a, g):
    """Martens and Grosse 2015, section 6.3."""
    pi = ((a.trace() / len(a)) / (g.trace() / len(g))).sqrt()
    return th.kron(g + DAMPING**0.5 / pi * th.eye(len(g)), a + DAMPING**0.5 * pi * th.eye(len(a)))


class Oracle:
    """Keeps its own factors and momentum. From the model it takes the weights, the rollout and the random draws."""

    def __init__(self, normalize_advantage):
        self.normalize_advantage = normalize_advantage
        self.n_updates, self.factors, self.fishers, self.velocity = 0, {}, {}, {}

    def update(self, model, max_scale, max_kl):
        """Return the change of each block, and the actor's and the critic's multiples of the natural gradient."""
        blocks = {name: each.requires_grad_() for name, each in blocks_of(model.policy).items()}
        observations, rng = buffer_observations(model).cpu().double(), copy.deepcopy(model._rng)
        size, inputs, outputs = len(observations), {}, {}
        for hidden, head in (ACTOR, CRITIC):
            inputs[hidden] = th.column_stack((observations, th.ones(size)))
            outputs[hidden] = inputs[hidden] @ blocks[hidden].T
            inputs[head] = th.column_stack((outputs[hidden].tanh(), th.ones(size)))
            outputs[head] = inputs[head] @ blocks[head].T
        head, values, buffer = outputs["action_net"], outputs["value_net"][:, 0], model.rollout_buffer
        if "log_std" in blocks:
            pi = Independent(Normal(head, blocks["log_std"].exp()), 1)
            sampled = head + pi.stddev * th.as_tensor(rng.standard_normal(head.shape, dtype=np.float32))
        else:
            pi = Categorical(logits=head)
            sampled = (head + th.as_tensor(rng.gumbel(size=head.shape))).argmax(1)
        sampled_values = Normal(values, 1).log_prob(values.detach() + th.as_tensor(rng.standard_normal(size)))
        log_likelihood = (pi.log_prob(sampled.detach()) + VF_FISHER_COEF * sampled_values).sum()
        for name in outputs:
            slopes = th.autograd.grad(log_likelihood, outputs[name], retain_graph=True)[0]
            self.observe(name, inputs[name].detach(), slopes)
        if "log_std" in blocks:
            self.fishers["log_std"] = (2 + DAMPING) * th.eye(head.shape[1]).double()

        advantages, returns = (th.as_tensor(each.ravel()).double() for each in (buffer.advantages, buffer.returns))
        if self.normalize_advantage:
            advantages = (advantages - advantages.mean()) / advantages.std()
        gain = pi.log_prob(th.as_tensor(buffer.actions).reshape(sampled.shape)) * advantages + ENT_COEF * pi.entropy()
        loss = (VF_COEF * (returns - values) ** 2 - gain).mean()
        gradients = dict(zip(blocks, th.autograd.grad(loss, list(blocks.values())), strict=True))
        groups = [name for name in blocks if name not in CRITIC], CRITIC
        scales = [self.step({name: gradients[name] for name in group}, max_scale, max_kl) for group in groups]
        self.n_updates += 1
        return self.velocity, scales

    def observe(self, name, inputs, slopes):
        new = [rows.T @ rows / len(rows) for rows in (inputs, slopes)]
        kept = min(DECAY, self.n_updates / (self.n_updates + 1))  # a plain mean, until that forgets more slowly
        self.factors[name] = [kept * a + (1 - kept) * b for a, b in zip(self.factors.get(name, new), new, strict=True)]
        if self.n_updates % REFRESH == 0:
            self.fishers[name] = damped_kronecker(*self.factors[name])

    def step(self, gradients, max_scale, max_kl):
        fisher = th.block_diag(*(self.fishers[name] for name in gradients))
        natural = th.linalg.solve(fisher, th.cat([each.ravel() for each in gradients.values()]))
        scale = min(max_scale, (2 * max_kl / (natural @ fisher @ natural)).sqrt().item())
        parts = natural.split([each.numel() for each in gradients.values()])
        for (name, gradient), part in zip(gradients.items(), parts, strict=True):
            step = -scale * part.reshape(gradient.shape)
            self.velocity[name] = MOMENTUM * self.velocity.get(name, 0) + (1 - MOMENTUM) * step
        return scale


@pytest.mark.parametrize("fast_path", [True, False])
@pytest.mark.parametrize(("max_scale", "is_capped", "normalize_advantage"), [(5.0, False, False), (0.02, True, True)])
@pytest.mark.parametrize("space", SPACES)
def test_each_of_seven_updates_is_the_dense_one(space, max_scale, is_capped, normalize_advantage, fast_path):
    model = ACKTR(
        "MlpPolicy",
        toy_envs(3, action_space=SPACES[space]),
        learning_rate=lambda left: max_scale * left,
        kfac_clip=lambda left: 0.02 * left,
        n_steps=8,
        norm_obs=False,
        ent_coef=ENT_COEF,
        vf_coef=VF_COEF,
        vf_fisher_coef=VF_FISHER_COEF,
        kfac_damping=DAMPING,
        kfac_decay=DECAY,
        kfac_update=REFRESH,
        momentum=MOMENTUM,
        normalize_advantage=normalize_advantage,
        # SB3's initialisation starts at the highest entropy, where its gradient is zero.
        policy_kwargs={"net_arch": [4], "ortho_init": False},
        fast_path=fast_path,
        seed=0,
    )
    oracle, history = Oracle(normalize_advantage), History(model)
    for left in np.linspace(1, 0.4, 2 * REFRESH + 1).tolist():
        collect(model)
        model._current_progress_remaining = left
        expected, scales = oracle.update(model, max_scale * left, 0.02 * left)
        assert (scales[0] == max_scale * left) == is_capped
        before = blocks_of(model.policy)
        model.train()
        for name, after in blocks_of(model.policy).items():
            tolerance = 1e-3 * expected[name].abs().max().item() + 1e-7
            np.testing.assert_allclose(after - before[name], expected[name], atol=tolerance, err_msg=f"{name}, {left}")
        logged = [history[f"train/{part}_step_size"][-1] for part in ("actor", "critic")]
        assert logged == pytest.approx(scales, rel=1e-3)
