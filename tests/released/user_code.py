"""
What a user's subclasses of our policies add. Saved files name these classes, so they must stay as they are.

They are mixins in a module because a method that is pickled by value is bytecode, which one version of Python can run.
"""

from torch import nn


class OwnDefaults:
    def __init__(self, *args, **kwargs):
        super().__init__(*args, activation_fn=nn.Softsign, **kwargs)


class OwnForward(OwnDefaults):
    def forward(self, observations, *args, **kwargs):
        return super().forward(observations.clamp(-0.5, 0.5), *args, **kwargs)
