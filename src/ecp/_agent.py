"""Finding the name, capabilities and hooks of the object that is served."""

from collections.abc import Callable
from typing import Any

_MARK = "_ecp_hook"

# By module and qualified name, for a hook under a decorator that does not pass its mark on.
_kinds_by_name: dict[tuple[str, str], str] = {}


def _function(member: Any) -> Any:
    return getattr(member, "__func__", member)


def mark_hook(hook: Any, kind: str) -> None:
    function = _function(hook)
    setattr(function, _MARK, kind)
    _kinds_by_name[function.__module__, getattr(function, "__qualname__", "")] = kind


def _kind(owner: type, name: str, member: object) -> object:
    if not (callable(member) or hasattr(type(member), "__get__")):
        return None
    function = _function(member)
    if marked := getattr(function, "__dict__", {}).get(_MARK):
        return marked
    qualified = f"{owner.__qualname__}.{name}"
    if getattr(function, "__qualname__", None) != qualified:
        return _kinds_by_name.get((owner.__module__, qualified))
    return None


def _hook_names(instance: object) -> dict[object, str]:
    """Of several hooks of one kind, the one defined last wins."""
    spaces: list[tuple[type, Any]] = [(cls, vars(cls)) for cls in type(instance).__mro__[-2::-1]]
    spaces.append((object, getattr(instance, "__dict__", {})))
    return {
        _kind(owner, name, member): name
        for owner, members in spaces
        for name, member in list(members.items())
    }


class Agent:
    """A served object. ``step_hook`` and ``reset_hook`` are the names of its methods."""

    def __init__(self, instance: object) -> None:
        if isinstance(instance, type):
            raise TypeError(f"Serve an instance, not the class: write {instance.__name__}().")
        self.instance = instance
        names = _hook_names(instance)
        self.step_hook, self.reset_hook = names.get("step"), names.get("reset")
        meta = getattr(instance, "_ecp_meta", None) or {}
        self.name: str = meta.get("name", "Unknown")
        self.capabilities: dict[str, Any] = dict(meta.get("capabilities") or {})
        if self.reset_hook:
            self.capabilities.setdefault("reset", {})
        else:
            self.capabilities.pop("reset", None)

    def step(self) -> Callable[..., Any]:
        """The step hook, as the instance has it now."""
        if self.step_hook is None:
            owner = type(self.instance).__name__
            raise NotImplementedError(f"{owner} has no step hook. Put @on_step on a method.")
        return getattr(self.instance, self.step_hook)  # type: ignore[no-any-return]
