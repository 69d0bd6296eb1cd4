"""Perdure, a durable workflow engine. The names are listed in `perdure.sdk.public`."""

import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perdure.sdk.public import *  # noqa: F403
else:
    # The SDK takes half a second to import, which `perdure --help` should not pay.

    def __getattr__(name):
        # `from perdure import cli` asks here first, before it looks for a submodule.
        if name == "__all__" or not (name.startswith("_") or _is_submodule(name)):
            public = importlib.import_module("perdure.sdk.public")
            globals().update({each: getattr(public, each) for each in ["__all__", *public.__all__]})
        if name not in globals():
            raise AttributeError(f"module 'perdure' has no attribute {name!r}")
        return globals()[name]

    def __dir__():
        return __getattr__("__all__")

    def _is_submodule(name):
        return importlib.util.find_spec(f"perdure.{name}") is not None
