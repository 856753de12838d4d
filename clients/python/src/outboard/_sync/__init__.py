"""The sync client. All but `runtime.py` is generated from `_async` by `scripts/generate.py`."""
