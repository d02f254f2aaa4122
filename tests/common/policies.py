"""Policies as users write them for SB3."""

import torch as th
from stable_baselines3.common import distributions
from stable_baselines3.common.policies import ActorCriticPolicy
from torch.distributions import Beta, Categorical, Laplace, Normal


class Shielded(ActorCriticPolicy):
    """Never takes action 2."""

    def forward(self, obs, deterministic=False):
        actions, values, _ = super().forward(obs, deterministic)
        actions = actions.clamp(max=1)
        return actions, values, self.get_distribution(obs).log_prob(actions)


class OwnCritic(ActorCriticPolicy):
    def _build(self, lr_schedule):
        self.critic = th.nn.Linear(3, 1)
        super()._build(lr_schedule)

    def forward(self, obs, deterministic=False):
        actions, _, log_prob = super().forward(obs, deterministic)
        return actions, self.critic(obs), log_prob

    def evaluate_actions(self, obs, actions):
        return self.critic(obs), *super().evaluate_actions(obs, actions)[1:]

    def predict_values(self, obs):
        return self.critic(obs) + 1


class Tempered(ActorCriticPolicy):
    """Makes a new distribution object at each call."""

    def _get_action_dist_from_latent(self, latent):
        return distributions.CategoricalDistribution(3).proba_distribution(5 * self.action_net(latent))


class Inline(ActorCriticPolicy):
    """Leaves ``get_distribution`` behind, describing another policy than the one that acts and learns."""

    def own(self, obs):
        return Categorical(logits=5 * self.get_distribution(obs).distribution.logits)

    def forward(self, obs, deterministic=False):
        actions = (own := self.own(obs)).sample()
        return actions, self.predict_values(obs), own.log_prob(actions)

    def evaluate_actions(self, obs, actions):
        own = self.own(obs)
        return self.predict_values(obs), own.log_prob(actions), own.entropy() - self.action_net.bias.square().sum()


class BetaDistribution(distributions.DiagGaussianDistribution):
    def proba_distribution(self, mean, log_std):
        self.distribution = Beta(1 + mean.exp(), 1 + (log_std - mean).exp())
        return self


class LaplaceDistribution(distributions.DiagGaussianDistribution):
    def proba_distribution(self, mean, log_std):
        self.distribution = Laplace(mean, log_std.exp())
        return self


class SigmoidDistribution(distributions.DiagGaussianDistribution):
    def sample(self):
        return super().sample().sigmoid()

    def log_prob(self, actions):
        return super().log_prob(actions.logit()) - (actions * (1 - actions)).log().sum(1)

    def entropy(self):
        return None


class ScaledDistribution(distributions.DiagGaussianDistribution):
    """The weights act through the transform too, so the KL is not that of the inner Normal."""

    def proba_distribution(self, mean, log_std):
        self.distribution, self.scale = Normal(mean, th.ones_like(mean)), (3 * log_std).exp()
        return self

    def sample(self):
        return super().sample() * self.scale

    def log_prob(self, actions):
        return super().log_prob(actions / self.scale) - self.scale.log().sum()

    def entropy(self):
        return None


def with_distribution(kind):
    class WithDistribution(ActorCriticPolicy):
        def _build(self, lr_schedule):
            super()._build(lr_schedule)
            self.action_dist = kind(2)

    return WithDistribution


class Dropping(OwnCritic):
    def evaluate_actions(self, obs, actions):
        return super().evaluate_actions(th.nn.functional.dropout(obs, 0.5, self.training), actions)
