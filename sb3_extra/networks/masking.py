"""
Applying action masks to a policy on torch.

A user's own ``forward`` takes no masks. So masks are put in force for a block, and act on whatever runs within it.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import torch as th
from torch import nn

from sb3_extra.data.masks import mask_logits

#: Whether the caller has already seen to the masks, so that the policy's methods need not.
_ARE_SETTLED = ContextVar("masks_are_settled", default=False)
#: Whether a user's own ``train`` is running, which would learn from wrong probabilities without masks.
_ARE_REQUIRED = ContextVar("masks_are_required", default=False)
# Kept beside the policies, since a lock cannot be copied or pickled.
_LOCKS: WeakKeyDictionary[nn.Module, Any] = WeakKeyDictionary()


def lock_of(policy: nn.Module) -> AbstractContextManager[Any]:
    """One thread at a time may run a policy: SB3's keep their latest distribution, and masks are in force for all."""
    return _LOCKS.get(policy) or _LOCKS.setdefault(policy, threading.RLock())


def masks_are_settled() -> bool:
    return _ARE_SETTLED.get()


def masks_are_required() -> bool:
    return _ARE_REQUIRED.get()


@contextmanager
def _set(variable: ContextVar[bool], value: bool) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def requiring_masks(are_required: bool) -> AbstractContextManager[None]:
    return _set(_ARE_REQUIRED, are_required)


def refusing_unmasked_logits(policy: Any) -> AbstractContextManager[Any]:
    """Within the block, refuse to run a policy that takes no masks wherever they are required and not in force."""

    def refuse(*_: Any) -> None:
        if masks_are_required() and not masks_are_settled():
            raise ValueError(
                f"train() called {type(policy).__name__}, which takes no action_masks, so its probabilities would not "
                "be those that the actions were drawn with. Derive the policy from a class in sb3_extra.common.policies"
            )

    return policy.action_net.register_forward_pre_hook(refuse)


@contextmanager
def masking(policy: Any, masks: Any) -> Iterator[None]:
    """Within the block, the policy chooses only what ``masks`` allow. With None it is free to choose anything."""
    with lock_of(policy), _set(_ARE_SETTLED, True):
        if masks is None:
            yield
            return
        mask = masked_distribution if getattr(policy, "masks_its_distribution", False) else _masked_action_net
        with mask(policy, masks):
            yield


def _masked_action_net(policy: Any, masks: Any) -> AbstractContextManager[Any]:
    if not isinstance(layer := getattr(policy, "action_net", None), nn.Module):
        raise ValueError(f"action masks act on the outputs of action_net, which {type(policy).__name__} lacks")
    tensor = th.as_tensor(masks, device=policy.device)
    return layer.register_forward_hook(lambda _layer, _inputs, logits: mask_logits(logits, tensor, th))  # type: ignore[return-value]


@contextmanager
def masked_distribution(policy: Any, masks: Any) -> Iterator[None]:
    """Within the block, mask the logits that SB3's distribution is given, whatever the policy has done to them."""
    if masks is None:
        yield
        return
    distribution, tensor = policy.action_dist, th.as_tensor(masks, device=policy.device)
    unmasked, before = distribution.proba_distribution, vars(distribution).get("proba_distribution")

    def masked(action_logits: th.Tensor, *others: th.Tensor) -> Any:
        return unmasked(mask_logits(action_logits, tensor, th), *others)

    vars(distribution)["proba_distribution"] = masked
    try:
        yield
    finally:
        del vars(distribution)["proba_distribution"]
        vars(distribution).update({"proba_distribution": before} if before else {})
