"""The MCP stdio server of mcp_loop.py."""

from mcp.server.mcpserver import MCPServer
from side_effects import effect

mcp = MCPServer("orders", log_level="ERROR")


@mcp.tool()
def lookup_order(order_id: str) -> dict:
    """Look an order up."""
    effect(f"lookup_order {order_id}")
    return {"order_id": order_id, "total": 42.5}


@mcp.tool()
def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    effect(f"refund {order_id}")
    return f"refunded {amount}"


if __name__ == "__main__":
    mcp.run()
