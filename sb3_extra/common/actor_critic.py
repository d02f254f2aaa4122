"""The base of the gradient methods: their arguments, the choice of a way to run the policy, and an update's frame."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import explained_variance, update_learning_rate

from sb3_extra.common.algorithm import ExtraAlgorithm
from sb3_extra.common.arguments import FLAG, FRACTION, MAPPING, NON_NEGATIVE, Rule, integer, real
from sb3_extra.common.files import reader
from sb3_extra.common.policies import POLICY_ALIASES
from sb3_extra.data.batch import Batch
from sb3_extra.networks.autograd import TorchBackend
from sb3_extra.networks.backend import Backend
from sb3_extra.networks.custom import CustomBackend
from sb3_extra.networks.customisation import KNOWN, customisation
from sb3_extra.networks.fast.backend import FastBackend
from sb3_extra.networks.fast.predictor import Chooser
from sb3_extra.networks.memory import state_shape
from sb3_extra.networks.stock import StockBackend
from sb3_extra.networks.tensors import seeded


def _is_alike(state: dict[str, Any], own: dict[str, Any]) -> bool:
    """False for the state of another kind of optimiser, which torch would load and then fail on."""
    settings = [set(each.get("param_groups", [{}])[0]) for each in (state, own)]
    return all(len({name in each for each in settings}) == 1 for name in ("betas", "alpha", "momentum"))


def _with_own_heads(state: dict[str, th.Tensor], own: dict[str, th.Tensor]) -> dict[str, th.Tensor]:
    """ACER's critic has other heads than SB3's. Where ``state`` does not fit them, keep the ``own``."""
    heads = ("value_net.", "advantage_net.")
    fits = {name for name in state.keys() & own.keys() if state[name].shape == own[name].shape}
    taken = {name: tensor for name, tensor in state.items() if name in fits or not name.startswith(heads)}
    return {name: tensor for name, tensor in own.items() if name.startswith(heads)} | taken


class ActorCriticAlgorithm(ExtraAlgorithm, OnPolicyAlgorithm):
    """
    ``OnPolicyAlgorithm`` on top of the seam.

    :param fast_path: Whether to use the fast path where it is exact.
    :param use_masking: Whether to choose only among the actions that the env's ``action_masks()`` allows.
    :param sequence_length: The most steps that a recurrent policy's gradients cross.
    :param kwargs: ``OnPolicyAlgorithm``'s arguments.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = POLICY_ALIASES
    _policy_substitutes: ClassVar[dict[type, str]] = {each: name for name, each in RecurrentPPO.policy_aliases.items()}
    argument_rules: ClassVar[dict[str, Rule]] = {
        **ExtraAlgorithm.argument_rules,
        "n_steps": integer(1),
        "gamma": FRACTION,
        "gae_lambda": FRACTION,
        "ent_coef": real(-math.inf, ends="()"),
        "vf_coef": NON_NEGATIVE,
        "max_grad_norm": real(0, ends="(]"),
        "use_sde": FLAG,
        "sde_sample_freq": integer(-1),
        "rollout_buffer_kwargs": MAPPING,
        "sequence_length": integer(1).or_none(),
    }
    # The plain stream of a seed is env 0's too, and would correlate the actions' noise with that env's.
    _stream_key = (1,)
    #: Whether ``train`` steps the policy's optimiser through the seam.
    _steps_optimizer: ClassVar[bool] = True
    #: Why recurrent policies are refused, if they are.
    _without_memory: ClassVar[str | None] = None
    #: The modules that a stock policy's methods come from, and what runs any other policy.
    _stock_modules: ClassVar[tuple[str, ...]] = KNOWN
    _custom_backend: ClassVar[type[TorchBackend]] = CustomBackend

    _backend: Backend | None = None

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        fast_path: bool,
        use_masking: bool = False,
        sequence_length: int | None = None,
        **kwargs: Any,
    ) -> None:
        # Held back from SB3's own check, which does not name the argument.
        use_sde = kwargs.pop("use_sde")
        checked = self._checked_env(env, kwargs["verbose"])
        super().__init__(policy, checked, use_sde=False, _init_setup_model=False, **kwargs)
        self.use_sde = use_sde
        self.fast_path = fast_path
        self.use_masking = use_masking
        self.sequence_length = sequence_length

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.use_sde and hasattr(self, "action_space") and not isinstance(self.action_space, spaces.Box):
            raise ValueError(f"use_sde=True is not allowed with {self.action_space}: gSDE needs Box actions")
        if getattr(self, "normalize_advantage", False) and self.env is not None and self.n_steps * self.n_envs < 2:
            raise ValueError(
                f"n_steps={self.n_steps} is not allowed with one env and normalize_advantage=True: "
                "n_steps * n_envs must be >= 2"
            )

    def _setup_model(self) -> None:
        self._check_arguments()
        super()._setup_model()
        self._choose_backend()

    def _maybe_recommend_cpu(self, mlp_class_name: str = "ActorCriticPolicy") -> None:
        # SB3 recognises an MLP policy by its class's name.
        is_mlp = self.policy_class is self._built_in_policies().get("MlpPolicy")
        if is_mlp or (self._obstacle(self.policy) or "").startswith("the device is"):
            mlp_class_name = self.policy_class.__name__
        super()._maybe_recommend_cpu(mlp_class_name)

    def _recommend_normalizing(self) -> None:
        """For an algorithm whose defaults assume inputs of about unit size."""
        space, normalizer = self.observation_space, self._vec_normalize_env
        parts = space.spaces.values() if isinstance(space, spaces.Dict) else [space]
        vectors = [each for each in parts if isinstance(each, spaces.Box) and not is_image_space(each)]
        if normalizer is None and any(np.any((each.low < -1) | (each.high > 1)) for each in vectors):
            self._warn_once(
                f"{self.algorithm_name} often fails on raw observations and rewards: wrap the env in VecNormalize, "
                "or set normalize: true in a config"
            )

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """Load parameters, as SB3 does. Of another algorithm's file, only what this one has too is taken."""
        if isinstance(load_path_or_dict, dict):
            return super().set_parameters(load_path_or_dict, exact_match, device)
        with reader(load_path_or_dict, "zip") as file:
            saved: dict[str, Any] = load_from_zip_file(file, load_data=False, device=device)[1]
        own = self.get_parameters()
        taken = {name: state for name, state in saved.items() if name in own and _is_alike(state, own[name])}
        if "policy" in taken and not taken["policy"].keys() & own["policy"].keys():
            raise ValueError(f"no weight in {load_path_or_dict} has a place in {type(self.policy).__name__}")
        if "policy" in taken and (taken.keys() != own.keys() or saved.keys() != own.keys()):
            self.policy.load_state_dict(_with_own_heads(taken["policy"], own["policy"]), strict=exact_match)
            taken, exact_match = {**taken, "policy": self.policy.state_dict()}, False
            if ("average_policy" in saved) != ("average_policy" in own):  # ACER's optimiser is that of other heads
                taken = {"policy": taken["policy"]}
        return self.set_parameters(taken, exact_match, device)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_backend"]

    def _obstacle(self, policy: ActorCriticPolicy) -> str | None:
        """Return why the fast path cannot be taken, or None."""
        if not self.fast_path:
            return "fast_path=False"
        if method := customisation(policy, self._stock_modules):
            return f"the policy has its own {method}"
        return FastBackend.obstacle(policy, self._steps_optimizer)

    def _torch_backend(self, policy: ActorCriticPolicy) -> TorchBackend:
        return (self._custom_backend if customisation(policy, self._stock_modules) else StockBackend)(policy)

    def _choose_backend(self) -> Backend:
        """Choose the path for the policy as it is now: a user may have frozen, hooked or replaced parts of it."""
        policy = getattr(self.policy, "_orig_mod", self.policy)  # ``torch.compile`` changes no result
        if self._without_memory and state_shape(policy):
            raise ValueError(
                f"{self.algorithm_name} does not support the recurrent {type(policy).__name__} (MlpLstmPolicy and its "
                f"kin): {self._without_memory}. Use TRPO or NPG"
            )
        self._report_path(obstacle := self._obstacle(policy))
        if obstacle is not None:
            self._backend = self._torch_backend(policy)
        elif not (isinstance(self._backend, FastBackend) and self._backend.refresh(policy)):
            self._backend = FastBackend(policy)
        self._backend.chosen_for = self.policy
        return self._backend

    def _fast_chooser(self) -> Chooser | None:
        backend = None if self._obstacle(self.policy) else self._choose_backend()
        return backend.choose if isinstance(backend, FastBackend) else None

    def _current_backend(self) -> Backend:
        """The networks in use, unless a callback has just replaced the policy or given it new arrays."""
        backend = self._backend
        if backend is None or backend.chosen_for is not self.policy or not backend.is_bound():
            return self._choose_backend()
        return backend

    def _set_training_mode(self, mode: bool) -> None:
        # The fast path has no layer that cares, and walking the modules costs as much as several env steps.
        if not isinstance(self._backend, FastBackend):
            self.policy.set_training_mode(mode)

    @contextmanager
    def _updating(self) -> Iterator[Backend]:
        """Set the learning rate, and yield the networks, in evaluation mode, for one call of ``train``."""
        backend = self._choose_backend()
        self._update_learning_rate(self.policy.optimizer)
        self._set_training_mode(False)
        # An overflow shows as a step that is not finite, which is skipped and logged.
        with np.errstate(all="ignore"), th.enable_grad(), ExitStack() as stack:
            stack.callback(self._set_training_mode, False)
            if isinstance(backend, TorchBackend):
                # For dropout and the like. Read and not drawn, so that both paths use the model's stream alike.
                stack.enter_context(seeded(self._rng.bit_generator.state["state"]["state"] % 2**63, self.device))
            yield backend
            backend.show_gradients()

    def _update_learning_rate(self, optimizers: list[th.optim.Optimizer] | th.optim.Optimizer) -> None:
        # ``lr_schedule`` and not ``learning_rate``: that is the one that SB3 users replace in mid-run.
        rate = self.argument_rules["learning_rate"].at(
            "learning_rate", self.lr_schedule, self._current_progress_remaining
        )
        self.logger.record("train/learning_rate", rate)
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            update_learning_rate(optimizer, rate)

    def _record(self, batch: Batch | None = None, **statistics: float) -> None:
        """Log an update's statistics under ``train/``, with those that all gradient methods share."""
        if batch is not None:
            statistics["explained_variance"] = explained_variance(batch.values, batch.returns)
        if hasattr(self.policy, "log_std"):
            statistics["std"] = self.policy.log_std.detach().exp().mean().item()
        for name, value in statistics.items():
            self.logger.record(f"train/{name}", float(value))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
