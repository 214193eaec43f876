"""How a run has ended, and whether its replay has ended in the same way.

A program may catch a failure, or save its agent's result, and print nothing of either.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence

from tracebus.analysis import Ignored
from tracebus.programs._cases import failure_of, helpers_of
from tracebus.store import Run, agent_results, entry_result, entry_steps, load_run, printable

_LONGEST_SHOWN = 300


def endings_of(run: Run, ignore: Sequence[str]) -> list[str]:
    """A text for each failure and each result, its helpers' included. Their order means nothing."""
    endings = []
    for each in (run, *map(load_run, helpers_of(run, as_replayed=True))):
        if failure := failure_of(each):
            endings.append(failure)
            continue
        roots, ignored = each.tree(), Ignored(ignore)
        if entries := entry_steps(roots):  # These keep their order.
            endings.append(", ".join(_text(entry_result(step), ignored) for step in entries))
        else:
            endings += (_text(result, ignored) for result in agent_results(roots))
    return endings


def _text(result: object, ignored: Ignored) -> str:
    return json.dumps(ignored.remove_from(result), ensure_ascii=False)


def ending_difference(
    recorded: list[str], replayed: list[str], are_alike: Callable[[str, str], bool]
) -> list[str]:
    """The two sides of a difference as they are to be shown, or nothing if there is none."""
    unmatched = list((Counter(replayed) - Counter(recorded)).elements())
    missing = []
    for old in (Counter(recorded) - Counter(replayed)).elements():
        if new := next((each for each in unmatched if are_alike(old, each)), None):
            unmatched.remove(new)
        else:
            missing.append(old)
    if not (missing or unmatched):
        return []
    old, new = (
        rest[0] if rest else "no more than its other results" if all_of_them else "no failure"
        for rest, all_of_them in ((missing, recorded), (unmatched, replayed))
    )
    return _from_first_difference(old, new)


def _from_first_difference(old: str, new: str) -> list[str]:
    """Two long texts would look the same if only their starts were shown."""
    common = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), 0)
    start = common - _LONGEST_SHOWN // 4 if common > _LONGEST_SHOWN // 2 else 0
    return [printable("..." * bool(start) + text[start:], _LONGEST_SHOWN) for text in (old, new)]
