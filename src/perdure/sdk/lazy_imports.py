"""Looking into users' modules, where a `lazy import` holds a stand-in until code uses its name."""

from types import LazyImportType, ModuleType


def resolved(value: object) -> object:
    """None for what is not installed, which is a common reason to import lazily."""
    if type(value) is not LazyImportType:
        return value
    try:
        return value.resolve()
    except ModuleNotFoundError:
        return None


def attribute_of(owner: object, name: str) -> object:
    """None for what is absent or, as in `resolved`, not installed."""
    try:
        return getattr(owner, name, None)
    except ModuleNotFoundError:
        return None


def held_by(module: ModuleType) -> list[object]:
    return [resolved(value) for value in list(vars(module).values())]
