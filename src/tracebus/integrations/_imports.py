"""Acting on a library once the program has imported it, without importing it ourselves."""

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, Callable[[], None]] = {}


def when_imported(module: str, action: Callable[[], None], *, at_once: bool = False) -> None:
    """Run *action* now if *module* is loaded, or else after its code has run.

    Unless *at_once*, that waits for the imports of its package that are under way.
    """
    if sys.modules.get(module) is not None:
        return action()
    _waiting[module] = functools.partial(_act_on if at_once else _when_whole, module, action)
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)


def stop_waiting() -> None:
    _waiting.clear()
    # A new list, since another thread may be going through the old one.
    sys.meta_path = [finder for finder in sys.meta_path if finder is not _watcher]


class _ImportWatcher:
    """Lets the other finders find the module, and wraps the loader that they give."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Taken out meanwhile: another library's watcher may ask all finders again, as this does.
        action = _waiting.pop(name, None)
        if action is None:
            return None
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path)
            spec = next(filter(None, specs), None)
        finally:
            _waiting[name] = action
        if spec and spec.loader:
            spec.loader = _ReportingLoader(name, spec.loader)  # type: ignore[assignment]
        return spec


class _ReportingLoader:
    def __init__(self, name: str, loader: Any) -> None:
        self._name = name
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        if module.__spec__.loader is self:
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        if action := _waiting.pop(self._name, None):
            action()


def _when_whole(name: str, action: Callable[[], None]) -> None:
    """*name* has run. Other modules of its library may be half-way, and cannot be imported yet."""
    library = name.partition(".")[0]
    specs = (
        getattr(module, "__spec__", None)
        for other, module in sys.modules.copy().items()
        if other != name and other.partition(".")[0] == library and type(module) is ModuleType
    )
    # The earliest in `sys.modules` is the outermost import, which ends last.
    outermost = next((spec for spec in specs if getattr(spec, "_initializing", False)), None)
    if outermost is None:
        _act_on(name, action)
    else:
        vars(outermost).setdefault("_tracebus_actions", []).append(action)
        outermost.__class__ = _ReportingSpec


def _act_on(name: str, action: Callable[[], None]) -> None:
    # Python would do this only after us, and the action may need `package.module`.
    package, _, child = name.rpartition(".")
    if package in sys.modules:
        setattr(sys.modules[package], child, sys.modules[name])
    action()


class _ReportingSpec(ModuleSpec):
    """An import that is under way has no loader left to wrap, but it ends by clearing a flag."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name == "_initializing" and not value:
            self.__class__ = ModuleSpec  # type: ignore[assignment]
            for action in vars(self).pop("_tracebus_actions"):
                if self.name in sys.modules:  # Or its import has failed.
                    _act_on(self.name, action)


_watcher = _ImportWatcher()
