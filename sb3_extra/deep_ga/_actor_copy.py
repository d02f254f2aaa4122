"""Reading the deterministic actor out of another algorithm's policy, as one of the GA's policies."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from sb3_extra.data.actions import ActionLayout, env_action_space, has_norm_action, has_tanh
from sb3_extra.data.observations import stack
from sb3_extra.data.spaces import SpaceAdapter
from sb3_extra.deep_ga._policies import MlpPolicy, lstm_arguments
from sb3_extra.networks.extractors import AnyKeyExtractor
from sb3_extra.networks.masking import masking
from sb3_extra.networks.normalizer import add_normalizer, normalizer_of

_ACTING_METHODS = ("predict", "_predict", "get_distribution", "_get_action_dist_from_latent", "extract_features")
_KNOWN_PACKAGES = ("stable_baselines3", "sb3_contrib", "sb3_extra")
_N_PROBES = 32


class ActorParts(NamedTuple):
    """An actor: a features extractor, perhaps an LSTM, layers, and then a tanh if it is ``squashed``."""

    extractor: nn.Module
    layers: list[nn.Module]
    squashed: bool
    lstm: nn.LSTM | None = None


def actor_parts(policy: Any) -> ActorParts:
    """Take a policy apart, or say why its actor is not just its layers."""
    if not isinstance(policy, BasePolicy):
        raise ValueError(f"from_policy takes a policy, such as model.policy, not a {type(policy).__name__}")
    for kind in type(policy).__mro__:
        for name in ("forward", *_ACTING_METHODS):
            if name in vars(kind) and kind.__module__.partition(".")[0] not in (*_KNOWN_PACKAGES, "torch"):
                raise ValueError(f"from_policy copies an actor's layers, and would lose {kind.__name__}.{name}")
    lstm = getattr(policy, "lstm_actor", None)
    if isinstance(policy, MlpPolicy):
        return ActorParts(policy.features_extractor, [*policy.action_net], policy.squash_output, lstm)
    if isinstance(policy, ActorCriticPolicy | MaskableActorCriticPolicy):
        hidden = getattr(policy.mlp_extractor, "policy_net", policy.mlp_extractor)
        *layers, last = _leaves(hidden, policy.action_net)
        if has_norm_action(policy) and isinstance(last, nn.Linear):
            last = _in_env_units(last, ActionLayout(env_action_space(policy)))
        return ActorParts(policy.pi_features_extractor, [*layers, last], has_tanh(policy), lstm)
    if isinstance(policy, SACPolicy):
        return ActorParts(policy.actor.features_extractor, _leaves(policy.actor.latent_pi, policy.actor.mu), True)
    if isinstance(policy, TD3Policy):
        return ActorParts(policy.actor.features_extractor, _leaves(policy.actor.mu)[:-1], True)
    if isinstance(policy, DQNPolicy):
        return ActorParts(policy.q_net.features_extractor, _leaves(policy.q_net.q_net), False)
    raise ValueError(
        f"from_policy cannot read a {type(policy).__name__}: it reads actor-critic policies, and those "
        "of SAC, TD3, DQN and DeepGA"
    )


@th.no_grad()
def _in_env_units(layer: nn.Linear, layout: ActionLayout) -> nn.Linear:
    """Return a copy of an actor's last layer that does the scaling of ``norm_action`` too."""
    layer, amounts = copy.deepcopy(layer), slice(-layout.n_amounts, None)
    low, high = layer.weight.new_tensor(layout.low), layer.weight.new_tensor(layout.high)
    layer.weight[amounts] *= (high - low)[:, None] / 2
    layer.bias[amounts] = low + (layer.bias[amounts] + 1) * (high - low) / 2
    return layer


def _leaves(*modules: nn.Module) -> list[nn.Module]:
    return [leaf for each in modules for leaf in (_leaves(*each) if type(each) is nn.Sequential else [each])]


def policy_arguments(policy: BasePolicy) -> tuple[str, dict[str, Any]]:
    """Return the name and the ``policy_kwargs`` of a policy of the GA's that has the actor's shape."""
    extractor, layers, squashed, lstm = actor_parts(policy)
    linears, activations = layers[::2], layers[1::2]
    if (
        {type(each) for each in linears} != {nn.Linear}
        or len(linears) != len(activations) + 1
        or len({type(each) for each in activations}) > 1
    ):
        found = ", ".join(type(each).__name__ for each in layers)
        raise ValueError(f"from_policy needs Linear layers with one kind of activation between them, not {found}")
    kwargs = {
        "net_arch": [each.out_features for each in linears[:-1]],
        "activation_fn": type(activations[0]) if activations else nn.Tanh,
        "features_extractor_class": type(extractor),
        "features_extractor_kwargs": dict(policy.features_extractor_kwargs),
        "normalize_images": policy.normalize_images,
        "squash_output": squashed,
        **(lstm_arguments(lstm) if lstm else {}),
    }
    names: dict[type, str] = {NatureCNN: "Cnn", CombinedExtractor: "MultiInput", AnyKeyExtractor: "MultiInput"}
    return names.get(type(extractor), "Mlp") + ("LstmPolicy" if lstm else "Policy"), kwargs


def copy_actor(source: BasePolicy, target: MlpPolicy) -> None:
    """Give ``target`` the actor's statistics and weights, with the same ones frozen, and check that they act alike."""
    for name, theirs, ours in (
        ("observation_space", source.observation_space, target.observation_space),
        ("action_space", env_action_space(source), target.env_action_space),
    ):
        if theirs != ours:
            raise ValueError(f"the policy's {name} is {theirs}, but the env's {ours}")
    for copied, module in zip(_modules(target), _modules(source), strict=True):
        try:
            copied.load_state_dict(module.state_dict())
        except RuntimeError as error:
            raise ValueError(f"from_policy cannot rebuild the actor of {type(source).__name__}: {error}") from error
        for name, original in module.named_parameters():
            copied.get_parameter(name).requires_grad_(original.requires_grad)
    if (normalizer := normalizer_of(source)) is not None:
        add_normalizer(target).load_state_dict(normalizer.state_dict())
    # float32 rounds an action that is scaled to a wide range by a share of that range.
    layout = ActionLayout(source.action_space)
    rounding = 1e-6 * np.abs([layout.low, layout.high]).max() if has_norm_action(source) else 0.0
    if not np.allclose(_probe(source), _probe(target), rtol=1e-3, atol=1e-3 + rounding):
        raise ValueError(
            f"from_policy cannot copy {type(source).__name__}: its deterministic actions are not those of its layers, "
            "as with a custom distribution"
        )


def _modules(policy: BasePolicy) -> list[nn.Module]:
    extractor, layers, _, lstm = actor_parts(policy)
    return [extractor, nn.Sequential(*layers), *([lstm] if lstm else [])]


def _probe(policy: BasePolicy) -> np.ndarray:
    """Return the policy's deterministic actions, counted from zero, in some states that are always the same."""
    space = copy.deepcopy(policy.observation_space)
    space.seed(0)
    observations = SpaceAdapter(space, policy.action_space).observations(
        stack([_sample(space) for _ in range(_N_PROBES)])
    )
    predict: Any = RecurrentActorCriticPolicy.predict if hasattr(policy, "lstm_actor") else BasePolicy.predict
    with masking(policy, None):
        _, state = predict(policy, observations, deterministic=True)
        return predict(policy, observations, state, deterministic=True)[0]


def _sample(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _sample(part) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):  # type: ignore[arg-type]
        # Not ``sample``: bounds such as float32's largest value would saturate or overflow any network.
        return space.np_random.normal(size=space.shape).astype(space.dtype)
    return space.sample()
