"""A module of settings, which ``tunable.py`` imports."""

PRICES = {"fuel": 1}
