"""The objects of the HTTP API. Those whose names end in `Params` are plain dicts that you send."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._params import *  # noqa: F403

if TYPE_CHECKING:
    from ._models import *  # noqa: F403
else:
    # Importing pydantic takes a third of a program's start. This way it happens while the model is at work.
    def __getattr__(name):
        if name.startswith("_") or not hasattr(models := import_module("._models", __name__), name):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(models, name))

    def __dir__():
        return sorted({*globals(), *vars(import_module("._models", __name__))})
