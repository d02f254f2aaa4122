"""ACER's shipped Atari entry, with the two speed-ups that need no change of settings. For ``--conf-file``."""

from pathlib import Path

import yaml

from sb3_extra.common.torch_layers import BFloat16CNN

_SHIPPED = yaml.safe_load((Path(__file__).resolve().parent.parent / "hyperparams/acer.yml").read_bytes())
_FASTER = {"features_extractor_class": BFloat16CNN, "net_arch": [], "optimizer_kwargs": {"fused": True, "eps": 1e-5}}

hyperparams = {"atari": {**_SHIPPED["atari"], "policy_kwargs": _FASTER}}
