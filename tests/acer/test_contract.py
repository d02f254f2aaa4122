from sb3_extra import ACER
from tests.contract import contract
from tests.helpers import History


class TestContract(contract(ACER, n_steps=8, learning_starts=0, replay_ratio=2, buffer_size=100, n_replay_segments=2)):
    def test_logs_episodes_unless_the_interval_is_none(self):
        """By default only every tenth of ACER's short rollouts is logged."""
        model = self.make()
        history = History(model)
        model.learn(160, log_interval=None)
        assert "time/fps" not in history.values
        model.learn(320)
        assert history["time/iterations"].tolist() == [10, 20]
        assert set(history["rollout/ep_len_mean"]) == {5}
