"""
What every algorithm promises. An algorithm joins with one line in its own tests::

    TestContract = contract(MyAlgorithm, n_steps=8)

To adapt a test, subclass what ``contract`` returns.
"""

from tests.contract.arguments import ArgumentContract
from tests.contract.callbacks import CallbackContract
from tests.contract.exports import ExportContract
from tests.contract.failures import FailureContract
from tests.contract.files import FileContract
from tests.contract.habits import HabitContract
from tests.contract.idioms import IdiomContract
from tests.contract.inputs import InputContract
from tests.contract.normalization import NormalizationContract
from tests.contract.pipelines import PipelineContract


def contract(algorithm, refused_actions=(), refuses_memory=False, steps=64, **settings):
    """
    :param algorithm: The class.
    :param refused_actions: The kinds of action space that it must refuse.
    :param refuses_memory: Whether it must refuse recurrent policies.
    :param steps: Enough timesteps for a few updates in two envs with episodes of five steps.
    :param settings: Arguments that make it small.
    """
    attributes = {"algorithm": algorithm, "refused_actions": refused_actions, "steps": steps, "settings": settings}
    attributes["refuses_memory"] = refuses_memory
    parts = ArgumentContract, InputContract, FailureContract, FileContract, CallbackContract, PipelineContract
    parts += IdiomContract, NormalizationContract, HabitContract, ExportContract
    return type(f"{algorithm.__name__}Contract", parts, attributes)
