"""Writing a model's deterministic policy as ONNX or as a torch program."""

from sb3_extra.exporting._export import export_model

__all__ = ["export_model"]
