"""Look-ups need only the base install. Whatever reads XML or PDF needs the `isir` extra."""

from importlib.util import find_spec

from perdure.api.errors import PerdureError

MODULES = ("cv2", "lxml", "numpy", "PIL", "pypdfium2")


def missing() -> list[str]:
    return [name for name in MODULES if not find_spec(name)]


def require() -> None:
    if names := missing():
        raise PerdureError(f"this needs {', '.join(names)}: pip install 'perdure[isir]'")
