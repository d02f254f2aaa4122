"""Letting a model play: for evaluations, scores, ``enjoy`` and videos."""
