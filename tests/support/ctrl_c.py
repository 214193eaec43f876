"""Pressing Ctrl-C at a chosen place in the code, as opposed to a chosen time."""

import dis
import signal
import sys

# A signal can break the standard library's own conditions, and is lost in a weak reference's hook.
_FRAGILE = ("threading.py", "weakref.py", "_weakrefset.py")


class CtrlC:
    """Notes the places that its block passes, and runs the SIGINT handler at the place *at*.

    They are those where CPython looks for signals: where a function starts, a generator resumes,
    or a built-in call has returned.
    """

    def __init__(self, at=None):
        self.at, self.pressed, self.places = at, False, set()

    def __enter__(self):
        sys.setprofile(self._visit)

    def __exit__(self, *exc_info):
        sys.setprofile(None)

    def _visit(self, frame, event, _):
        code, caller = frame.f_code, frame.f_back
        if event == "call":
            operation, after = code.co_code[frame.f_lasti : frame.f_lasti + 2]
            if operation != dis.opmap["RESUME"] or after & 3 > 1:  # After an await or a throw.
                return
        elif event != "c_return":
            return
        if code.co_filename.endswith((*_FRAGILE, __file__)):
            return
        place = (
            f"{event} in {code.co_qualname}, line {frame.f_lineno} at {frame.f_lasti}, "
            f"from {caller.f_code.co_qualname}, line {caller.f_lineno}"
        )
        self.places.add(place)
        if place == self.at:
            sys.setprofile(None)
            self.pressed = True
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)
