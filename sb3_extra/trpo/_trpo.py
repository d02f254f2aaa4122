"""Trust Region Policy Optimization."""

from typing import ClassVar

from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from typing_extensions import Unpack

from sb3_extra.common.arguments import Rule, inherits_arguments, integer, real
from sb3_extra.data.batch import Batch
from sb3_extra.networks.backend import Vector
from sb3_extra.trpo._natural_gradient import NaturalGradientAlgorithm, SharedArguments
from sb3_extra.trpo._solvers import backtrack, trust_region_scale
from sb3_extra.trpo._trial import Trial


@inherits_arguments
class TRPO(NaturalGradientAlgorithm):
    """
    Trust Region Policy Optimization (Schulman et al. 2015, arXiv 1502.05477).

    No step's mean KL(old‖new), summed over action dimensions and measured on the whole rollout, exceeds ``target_kl``.

    :param line_search_shrinking_factor: What a rejected step is multiplied by.
    :param line_search_max_iter: How many steps to try before keeping the actor as it is.
    """

    algorithm_name = "TRPO"
    argument_rules: ClassVar[dict[str, Rule]] = {
        **NaturalGradientAlgorithm.argument_rules,
        "line_search_shrinking_factor": real(0, 1, "()"),
        "line_search_max_iter": integer(1),
    }

    def __init__(
        self,
        policy: str | type[ActorCriticPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule = 1e-3,
        *,
        line_search_shrinking_factor: float = 0.8,
        line_search_max_iter: int = 10,
        **kwargs: Unpack[SharedArguments],
    ) -> None:
        self.line_search_shrinking_factor = line_search_shrinking_factor
        self.line_search_max_iter = line_search_max_iter
        super().__init__(policy, env, learning_rate, **kwargs)

    def _record(self, batch: Batch | None = None, **statistics: float) -> None:
        super()._record(batch, **statistics, is_line_search_success=statistics["step_fraction"] > 0)

    def _take_step(self, trial: Trial, direction: Vector, curvature: float) -> float:
        target_kl = self._scheduled("target_kl")
        step = trust_region_scale(curvature, target_kl) * direction

        def is_acceptable(fraction: float) -> bool:
            moved = trial.move(fraction * step)
            return moved and trial.outcome.kl <= target_kl and trial.outcome.objective > trial.start.objective

        return backtrack(is_acceptable, self.line_search_shrinking_factor, self.line_search_max_iter)
