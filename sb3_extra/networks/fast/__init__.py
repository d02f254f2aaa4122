"""
Plain MLPs in NumPy, over a torch module's own memory. Internal: nothing here is public API.

On small networks torch spends its time in per-call overhead, not arithmetic; NumPy's calls cost a tenth as much.
"""
