"""The training loop that both kinds of PPO share."""

from collections.abc import Iterable, Iterator
from typing import ClassVar

from sb3_extra.common.arguments import FLAG, Rule, integer
from sb3_extra.common.extra_loss import WithExtraLoss
from sb3_extra.common.on_policy import ExtraOnPolicyAlgorithm
from sb3_extra.data.batch import Batch, minibatches
from sb3_extra.networks.backend import Backend, PolicyOutput
from sb3_extra.ppo_penalty._objective import Objective, Terms


class ProximalAlgorithm(WithExtraLoss, ExtraOnPolicyAlgorithm):
    """Minimises an ``Objective`` by epochs of minibatches. A subclass chooses it, stops early, and logs."""

    argument_rules: ClassVar[dict[str, Rule]] = {
        **ExtraOnPolicyAlgorithm.argument_rules,
        "batch_size": integer(1),
        "n_epochs": integer(1),
        "normalize_advantage": FLAG,
    }

    batch_size: int
    n_epochs: int
    normalize_advantage: bool

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.normalize_advantage:
            integer(2).check("with normalize_advantage=True, batch_size", self.batch_size)

    def _objective(self, beta: float) -> Objective:
        clip_range, clip_range_vf = self._scheduled("clip_range"), self._scheduled("clip_range_vf")
        return Objective(beta, self.ent_coef, self.vf_coef, clip_range, clip_range_vf, self.normalize_advantage)

    def _epoch(self, backend: Backend, batch: Batch, index: int) -> Iterable[Batch]:
        return minibatches(batch, self.batch_size, self._rng)

    def _descent(
        self, backend: Backend, batch: Batch, objective: Objective
    ) -> Iterator[tuple[int, PolicyOutput, Terms]]:
        """Yield each minibatch's epoch, evaluation and terms, and then step on it. To stop early, ask for no more."""
        skipped, has_extra_loss, extra = 0, self._has_extra_loss, None
        self._set_training_mode(True)
        self.logger.record("train/skipped_steps", 0.0)
        for epoch in range(self.n_epochs):
            self._n_updates += 1
            for part in self._epoch(backend, batch, epoch):
                run = backend.evaluate(part)
                terms, slopes = objective(run, run.value, part)
                yield epoch, run, terms
                if has_extra_loss:
                    known = {"old_values": part.values, "old_log_prob": part.log_probs, "returns": part.returns}
                    extra = self._extra_term(part.inputs, advantages=part.advantages, **known)
                if not run.step(slopes, self.max_grad_norm, extra):
                    self.logger.record("train/skipped_steps", float(skipped := skipped + 1))
