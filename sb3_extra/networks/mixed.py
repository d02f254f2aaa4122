"""The distribution of an action with both choices and amounts, in the form of SB3's distributions."""

import torch as th
from stable_baselines3.common.distributions import DiagGaussianDistribution
from torch import nn
from torch.distributions import Categorical, Normal


class MixedDistribution(DiagGaussianDistribution):
    """
    Independent categorical choices, followed by Gaussian amounts.

    SB3's policies treat it as the Gaussian that it derives from. But ``action_net`` gives the choices' logits before
    the amounts' means, and ``log_std`` has an entry only for each amount.

    :param choices: The number of options in each choice.
    :param n_amounts: The number of amounts.
    """

    #: A ``Categorical`` for each choice, and then one ``Normal``.
    distribution: list[th.distributions.Distribution]  # type: ignore[assignment]

    def __init__(self, choices: list[int], n_amounts: int) -> None:
        super().__init__(n_amounts)
        self.choices = choices

    def proba_distribution_net(self, latent_dim: int, log_std_init: float = 0.0) -> tuple[nn.Module, nn.Parameter]:
        action_net = nn.Linear(latent_dim, sum(self.choices) + self.action_dim)
        return action_net, nn.Parameter(th.full((self.action_dim,), float(log_std_init)))

    def proba_distribution(self, mean_actions: th.Tensor, log_std: th.Tensor) -> "MixedDistribution":
        *logits, means = mean_actions.split([*self.choices, self.action_dim], dim=1)
        self.distribution = [
            *(Categorical(logits=each) for each in logits),
            Normal(means, log_std.exp().expand_as(means)),
        ]
        return self

    def log_prob(self, actions: th.Tensor) -> th.Tensor:
        *choices, amounts = self.distribution
        of_choices = sum(each.log_prob(actions[:, index].long()) for index, each in enumerate(choices))
        return of_choices + amounts.log_prob(actions[:, len(choices) :]).sum(dim=1)

    def entropy(self) -> th.Tensor:
        *choices, amounts = self.distribution
        return sum(each.entropy() for each in choices) + amounts.entropy().sum(dim=1)

    def sample(self) -> th.Tensor:
        *choices, amounts = self.distribution
        return th.column_stack([*(each.sample().float() for each in choices), amounts.rsample()])

    def mode(self) -> th.Tensor:
        *choices, amounts = self.distribution
        return th.column_stack([*(each.mode.float() for each in choices), amounts.mean])
