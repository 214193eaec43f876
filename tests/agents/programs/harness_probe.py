"""For the harness's own tests: a decorated tool, and the one fault that the argument names."""

import os
import sys

from side_effects import effect

import tracebus


@tracebus.tool
def refund(order_id):
    effect(f"refund {order_id}")


with tracebus.step("act", name="support"):
    refund("A-17")
if "unrecorded" in sys.argv:
    effect("email A-17")
if "varies" in sys.argv:
    print(os.getpid())
