"""Use the algorithms from RL Zoo: :func:`register` in a script, or the ``sb3-extra`` command."""

__all__ = ["register"]


def register(**algorithms: type) -> None:
    """
    Add the algorithms, their hyperparameters and their search spaces to RL Zoo.

    Call it before Zoo parses its command line, as often as you like.

    :param algorithms: Your own subclasses, by the name for ``--algo``. Each gets its parent's shipped settings and
        search space.
    """
    # Imported here because importing RL Zoo is slow, and patches Gymnasium for the whole process.
    from sb3_extra.zoo._registration import add_algorithms, add_subclass
    from sb3_extra.zoo._stock_scripts import serve_stock_scripts

    add_algorithms()
    serve_stock_scripts()
    for name, algorithm in algorithms.items():
        add_subclass(name, algorithm)
