"""Finding what a user has changed in the way that a policy computes."""

from collections.abc import Iterable
from typing import Any

from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy

from sb3_extra.networks.extractors import STOCK_EXTRACTORS, extractors_of

#: The modules whose methods this package knows, and so may compute in its own way.
KNOWN = ("stable_baselines3.", "sb3_contrib.common.recurrent.", "sb3_extra.common.policies", "sb3_extra.networks.mixed")
_LIBRARIES = ("stable_baselines3.", "sb3_contrib.", "sb3_extra.")

#: The methods that give a policy's results, and those that they call on the way.
RESULTS = ("forward", "evaluate_actions", "get_distribution", "predict_values")
_STEPS = ("extract_features", "_get_action_dist_from_latent", "reset_noise", "_process_sequence")
_BODY = ("forward", "forward_actor", "forward_critic")
SAMPLING = ("sample", "get_actions", "log_prob", "entropy", "get_noise", "sample_weights")
#: The methods that run before and after a policy's ``_predict``.
AROUND_PREDICT = ("predict", "obs_to_tensor", "unscale_action")


def overridden(owner: Any, names: Iterable[str], known: tuple[str, ...] = KNOWN) -> str | None:
    """Name the first of ``owner``'s methods that was written elsewhere: in a subclass, on the object or in a patch."""
    for name in names:
        method = getattr(owner, name, None)
        # By its globals, since a decorator copies ``__module__``.
        if method is not None and not getattr(method, "__globals__", {}).get("__name__", "").startswith(known):
            return f"{type(owner).__name__}.{name}"
    if "forward" in names and (owner._forward_hooks or owner._forward_pre_hooks):
        return f"a hook on {type(owner).__name__}.forward"
    return None


def customisation(policy: ActorCriticPolicy, known: tuple[str, ...] = KNOWN) -> str | None:
    """Name what keeps ``policy`` from being a stock one, or return None. Its layers and extractors may be anything."""
    return (
        overridden(policy, RESULTS + _STEPS, known)
        or overridden(policy.mlp_extractor, _BODY)
        or overridden(policy.action_dist, ("proba_distribution", "get_std", "mode", *SAMPLING))
    )


def may_rely_on_raw_observations(policy: BasePolicy) -> bool:
    """Tell whether the user's code gets the observations, and so may rely on their units or bypass a normaliser."""
    body = getattr(policy, "mlp_extractor", None)
    return bool(
        any(type(extractor) not in STOCK_EXTRACTORS for extractor in extractors_of(policy))
        or overridden(policy, (*RESULTS, "_predict", "extract_features"), (*KNOWN, "sb3_extra."))
        or (body is not None and overridden(body, _BODY))
    )


def critic_heads(policy: BasePolicy) -> tuple[str, ...]:
    """Name the modules that only this policy's critic can use: ``value_net``, and any that the policy declares."""
    return getattr(type(policy), "critic_heads", ("value_net",))


def own_predict(model: Any) -> str | None:
    """Name a method of the user's that runs around the policy's ``_predict``, in NumPy."""
    return overridden(model, ["predict"], _LIBRARIES) or overridden(model._plain_policy, AROUND_PREDICT, _LIBRARIES)


def users_code(model: Any) -> list[str]:
    """Name the classes and methods in a model's way from observation to action that are not SB3's or torch's."""
    policy = model._plain_policy
    methods = [own_predict(model), overridden(policy, ["_predict", *RESULTS], _LIBRARIES)]
    stock = ("torch.", "stable_baselines3.", "sb3_contrib.", "sb3_extra.networks.", "sb3_extra.deep_ga.")
    parts = [*list(policy.modules())[1:], getattr(policy, "action_dist", None)]
    classes = [
        type(each).__name__ for each in parts if each is not None and not type(each).__module__.startswith(stock)
    ]
    return list(dict.fromkeys(filter(None, [*methods, *classes])))
