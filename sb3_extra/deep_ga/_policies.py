"""Deterministic policies with no critic. Saved subclasses name them by their path, so they must stay here."""

from typing import Any

import torch as th
from gymnasium import spaces
from sb3_contrib import ppo_recurrent
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    FlattenExtractor,
    NatureCNN,
    create_mlp,
)
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_extra.common.arguments import integer
from sb3_extra.common.policies import ExtraPolicy
from sb3_extra.data.actions import ActionLayout
from sb3_extra.deep_ga._lstm import SteppedLstm
from sb3_extra.networks.customisation import AROUND_PREDICT

LstmStates = tuple[th.Tensor, th.Tensor]


class MlpPolicy(ExtraPolicy):
    """
    A network that maps an observation to one action, whatever ``predict`` is told about ``deterministic``.

    Box actions are a tanh of its outputs, scaled to the bounds. Discrete ones are the largest output's index, and
    binary ones the outputs' signs.

    :param observation_space: The observation space.
    :param action_space: The action space.
    :param net_arch: The hidden layers' widths, or SB3's dict, of which "pi" is used. By default two of 64, or none
        after a ``NatureCNN``.
    :param activation_fn: The hidden layers' activation.
    :param features_extractor_class: The features extractor. By default the one that the policy is named for.
    :param features_extractor_kwargs: Arguments for it.
    :param normalize_images: Whether to divide images by 255.
    :param squash_output: Whether Box actions go through the tanh. If not, the outputs are clipped to the bounds.
    """

    _default_extractor: type[BaseFeaturesExtractor] = FlattenExtractor
    features_extractor: BaseFeaturesExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.Tanh,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        squash_output: bool = True,
    ) -> None:
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self._default_extractor,
            features_extractor_kwargs,
            normalize_images=normalize_images,
            squash_output=squash_output and ActionLayout(action_space).n_amounts > 0,
        )
        self._layout = ActionLayout(action_space)
        if net_arch is None:
            net_arch = [] if self.features_extractor_class is NatureCNN else [64, 64]
        self.net_arch = list(net_arch.get("pi", []) if isinstance(net_arch, dict) else net_arch)
        self.activation_fn = activation_fn
        self.features_extractor = self.make_features_extractor()
        self.action_net = self._make_action_net(self.features_extractor.features_dim)

    def _make_action_net(self, n_inputs: int) -> nn.Sequential:
        return nn.Sequential(*create_mlp(n_inputs, self._layout.n_outputs, self.net_arch, self.activation_fn))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            **super()._get_constructor_parameters(),
            "net_arch": self.net_arch,
            "activation_fn": self.activation_fn,
            "features_extractor_class": self.features_extractor_class,
            "features_extractor_kwargs": self.features_extractor_kwargs,
            "squash_output": self._squash_output,
        }

    def forward(self, obs: PyTorchObs, deterministic: bool = True, action_masks: Any = None) -> th.Tensor:
        """Return a batch of flat actions, counted from zero or, if they are squashed, within [-1, 1]."""
        with self._masked(obs, action_masks):
            return self._choose(self.extract_features(obs, self.features_extractor))

    def _choose(self, latent: th.Tensor) -> th.Tensor:
        outputs, layout = self.action_net(latent), self._layout
        if isinstance(layout.space, spaces.Discrete):
            return outputs.argmax(dim=1)
        if isinstance(layout.space, spaces.MultiBinary):
            return (outputs > 0).to(th.int8)
        *logits, amounts = outputs.split([*layout.choices, layout.n_amounts], dim=1)
        columns = [each.argmax(dim=1, keepdim=True) for each in logits]
        if layout.n_amounts:
            columns.append(th.tanh(amounts) if self._squash_output else amounts)
        return th.cat(columns, dim=1)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self(observation)


class CnnPolicy(MlpPolicy):
    """``MlpPolicy`` on SB3's ``NatureCNN``."""

    _default_extractor = NatureCNN


class MultiInputPolicy(MlpPolicy):
    """``MlpPolicy`` on SB3's ``CombinedExtractor``, for Dict observations."""

    _default_extractor = CombinedExtractor


class _PredictsWithState(BasePolicy):
    predict = RecurrentActorCriticPolicy.predict  # type: ignore[assignment]


class MlpLstmPolicy(MlpPolicy, _PredictsWithState):
    """
    ``MlpPolicy`` with an LSTM between its features and its layers. ``predict`` takes and returns the state.

    It takes ``MlpPolicy``'s arguments, and these of sb3-contrib's:

    :param lstm_hidden_size: The width of each LSTM layer.
    :param n_lstm_layers: How many there are.
    :param lstm_kwargs: ``nn.LSTM``'s ``bias``, or its ``dropout``, which acting never uses.
    :param shared_lstm: Has no effect, since there is no critic.
    :param enable_critic_lstm: Likewise.
    """

    def __init__(
        self,
        *args: Any,
        lstm_hidden_size: int = 256,
        n_lstm_layers: int = 1,
        lstm_kwargs: dict[str, Any] | None = None,
        shared_lstm: bool = False,
        enable_critic_lstm: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        size = integer(1).check("lstm_hidden_size", lstm_hidden_size)
        n_layers = integer(1).check("n_lstm_layers", n_lstm_layers)
        lstm_kwargs = lstm_kwargs or {}
        if others := sorted(lstm_kwargs.keys() - {"bias", "dropout"}):
            raise ValueError(f"lstm_kwargs with {', '.join(others)} is not allowed: DeepGA takes bias and dropout")
        self.action_net = self._make_action_net(size)
        # The size of MultiDiscrete observations is a NumPy integer, which ``nn.LSTM`` refuses.
        self.lstm_actor = SteppedLstm(int(self.features_extractor.features_dim), size, n_layers, **lstm_kwargs)
        self.lstm_hidden_state_shape = (n_layers, 1, size)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), **lstm_arguments(self.lstm_actor)}

    def forward(  # type: ignore[override]
        self,
        obs: PyTorchObs,
        lstm_states: LstmStates,
        episode_starts: th.Tensor,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[th.Tensor, LstmStates]:
        """Return a batch of actions and the next h and c, which are ``(layers, batch, width)`` as in sb3-contrib."""
        kept = (1 - episode_starts.float()).reshape(1, -1, 1)
        features = self.extract_features(obs, self.features_extractor)
        latent, lstm_states = self.lstm_actor(features, tuple(kept * each for each in lstm_states))
        with self._masked(obs, action_masks):
            return self._choose(latent), lstm_states

    def _predict(  # type: ignore[override]
        self, observation: PyTorchObs, lstm_states: LstmStates, episode_starts: th.Tensor, deterministic: bool = False
    ) -> tuple[th.Tensor, LstmStates]:
        return self(observation, lstm_states, episode_starts)


class CnnLstmPolicy(MlpLstmPolicy):
    """``MlpLstmPolicy`` on SB3's ``NatureCNN``."""

    _default_extractor = NatureCNN


class MultiInputLstmPolicy(MlpLstmPolicy):
    """``MlpLstmPolicy`` on SB3's ``CombinedExtractor``, for Dict observations."""

    _default_extractor = CombinedExtractor


def lstm_arguments(lstm: nn.LSTM) -> dict[str, Any]:
    """Return the ``policy_kwargs`` that give an LSTM of this one's shape."""
    return {"lstm_hidden_size": lstm.hidden_size, "n_lstm_layers": lstm.num_layers, "lstm_kwargs": {"bias": lstm.bias}}


POLICY_ALIASES: dict[str, type[BasePolicy]] = {
    "MlpPolicy": MlpPolicy,
    "CnnPolicy": CnnPolicy,
    "MultiInputPolicy": MultiInputPolicy,
    "MlpLstmPolicy": MlpLstmPolicy,
    "CnnLstmPolicy": CnnLstmPolicy,
    "MultiInputLstmPolicy": MultiInputLstmPolicy,
}
#: sb3-contrib's classes have a critic and a distribution, so those of the same names here stand in for them.
POLICY_SUBSTITUTES: dict[type, str] = {getattr(ppo_recurrent, name): name for name in POLICY_ALIASES if "Lstm" in name}


def check_trainable(policy: BasePolicy) -> None:
    """Refuse a policy whose ``predict`` may act otherwise than the networks that the GA plays."""
    if not isinstance(policy, MlpPolicy):
        raise ValueError(f"DeepGA cannot train a {type(policy).__name__}: it must be one of sb3_extra.deep_ga's")
    for name in AROUND_PREDICT:
        if name in vars(policy) or getattr(type(policy), name) is not getattr(MlpPolicy, name):
            raise ValueError(
                f"DeepGA cannot train through {type(policy).__name__}.{name}, since it plays many networks in one "
                "pass; override forward or _predict instead"
            )
