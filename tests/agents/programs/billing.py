"""A module of unclear_names.py."""

from side_effects import effect


class Ledger:
    def refund(self, order_id):
        return f"refunded {order_id}"


def write_to_customer(order_id):
    effect(f"write_to_customer {order_id}")
    return "written"
