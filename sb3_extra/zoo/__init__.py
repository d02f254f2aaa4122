"""Use the algorithms from RL Zoo: :func:`register` in a script, or the ``sb3-extra`` command."""

__all__ = ["register"]


def register() -> None:
    """
    Add the algorithms, their hyperparameters and their search spaces to RL Zoo.

    Call it before Zoo parses its command line. Calling it again does nothing.
    """
    # Imported here because importing RL Zoo is slow, and patches Gymnasium for the whole process.
    from sb3_extra.zoo._registration import install

    install()
