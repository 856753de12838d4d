"""The async client. `scripts/generate.py` makes the sync one from it."""
