"""Natural policy gradient."""

from typing import ClassVar

from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from typing_extensions import Unpack

from sb3_extra.common.arguments import POSITIVE, Rule, inherits_arguments
from sb3_extra.networks.backend import Vector
from sb3_extra.trpo._natural_gradient import NaturalGradientAlgorithm, SharedArguments
from sb3_extra.trpo._solvers import trust_region_scale
from sb3_extra.trpo._trial import Trial


@inherits_arguments
class NPG(NaturalGradientAlgorithm):
    """
    Natural policy gradient (Kakade 2001): TRPO's direction without its line search.

    :param step_size: The multiple of the natural gradient to step by, or a schedule. None scales the step so that its
        estimated KL is ``target_kl``; the true KL may be larger.
    """

    algorithm_name = "NPG"
    argument_rules: ClassVar[dict[str, Rule]] = {
        **NaturalGradientAlgorithm.argument_rules,
        "step_size": POSITIVE.or_schedule().or_none(),
    }

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-3,
        *,
        step_size: float | Schedule | None = None,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.step_size = step_size
        super().__init__(policy, env, learning_rate, **kwargs)

    def _take_step(self, trial: Trial, direction: Vector, curvature: float) -> float:
        if self.step_size is None:
            scale = trust_region_scale(curvature, self._scheduled("target_kl"))
        else:
            scale = self._scheduled("step_size")
        return float(trial.move(scale * direction))
