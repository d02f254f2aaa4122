"""The LSTMs of sb3-contrib's recurrent policies."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates

from sb3_extra.data.inputs import Inputs
from sb3_extra.data.sequences import padding
from sb3_extra.networks.tensors import to_numpy


def state_shape(policy: Any) -> tuple[int, ...] | None:
    """One row's state: the actor's h and c, then the critic's, each by layer. None for a policy without memory."""
    if not isinstance(policy, RecurrentActorCriticPolicy):
        return None
    n_layers, _, size = policy.lstm_hidden_state_shape
    return 4, n_layers, size


def refuse_recurrent(policy: Any, algorithm: str, reason: str) -> None:
    if state_shape(policy):
        raise ValueError(
            f"{algorithm} does not support the recurrent {type(policy).__name__} (MlpLstmPolicy and its kin): "
            f"{reason}. Use TRPO or NPG"
        )


def to_rnn_states(state: np.ndarray, device: th.device) -> RNNStates:
    parts = th.as_tensor(np.ascontiguousarray(state.transpose(1, 2, 0, 3)), device=device).unbind()
    return RNNStates(parts[:2], parts[2:])


def from_rnn_states(states: RNNStates) -> np.ndarray:
    return to_numpy(th.stack([*states.pi, *states.vf])).transpose(2, 0, 1, 3)


@contextmanager
def _for_one_step() -> Iterator[None]:
    """oneDNN's LSTM takes longer to set up than torch's own takes for a single step."""
    was_enabled, th.backends.mkldnn.enabled = th.backends.mkldnn.enabled, False  # type: ignore[assignment]
    try:
        yield
    finally:
        th.backends.mkldnn.enabled = was_enabled


class Recall:
    """Runs a stock policy's LSTMs over whole sequences, from the state that is stored with each one's first row."""

    def __init__(self, policy: RecurrentActorCriticPolicy, inputs: Inputs, device: th.device) -> None:
        self._policy, self._sources, self._places, state = policy, None, None, inputs.state
        if inputs.sequences is not None:
            firsts, *indices = padding(inputs.sequences)
            self._sources, self._places = (th.as_tensor(each, device=device) for each in indices)
            state = state[firsts]
        #: Once both sides have run on sequences of one row, the states that follow.
        self.states = to_rnn_states(state, device)
        self._actor_outputs: th.Tensor | None = None

    def _run(self, lstm: Any, features: th.Tensor, state: Any) -> tuple[th.Tensor, Any]:
        if self._sources is not None:
            features = features.index_select(0, self._sources)
        # No sequence holds an episode's start, past its zero state. With one, sb3-contrib would loop over time.
        with _for_one_step() if self._sources is None else nullcontext():
            outputs, state = self._policy._process_sequence(features, state, features.new_zeros(len(features)), lstm)
        return outputs if self._places is None else outputs.index_select(0, self._places), state

    def actor(self, features: th.Tensor) -> th.Tensor:
        self._actor_outputs, state = self._run(self._policy.lstm_actor, features, self.states.pi)
        self.states = self.states._replace(pi=state)
        return self._actor_outputs

    def critic(self, features: th.Tensor) -> th.Tensor:
        if self._policy.lstm_critic is not None:
            outputs, state = self._run(self._policy.lstm_critic, features, self.states.vf)
            self.states = self.states._replace(vf=state)
            return outputs
        if self._policy.critic is not None:
            return self._policy.critic(features)
        return (self.actor(features) if self._actor_outputs is None else self._actor_outputs).detach()
