# Generated from Cargo.toml by scripts/generate.py. Do not edit.
__version__ = "0.1.0"
