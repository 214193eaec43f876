"""Acting on a library once the program has imported it, without importing it ourselves."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, Callable[[], None]] = {}


def when_imported(module: str, action: Callable[[], None]) -> None:
    """Run *action* now if *module* is loaded, or else right after its code has run."""
    if sys.modules.get(module) is not None:
        return action()
    _waiting[module] = action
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
        action = _waiting.pop(self._name, None)
        if action:
            # Python would do this only after us, and the action may need `package.module`.
            package, _, name = self._name.rpartition(".")
            if package in sys.modules:
                setattr(sys.modules[package], name, sys.modules.get(self._name, module))
            action()


_watcher = _ImportWatcher()
