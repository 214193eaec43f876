"""An MCP server: on stdio, or with --http on a port of 127.0.0.1, which it prints."""

import sys

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from side_effects import effect

mcp = MCPServer("orders", log_level="CRITICAL")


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


async def charge(order_id: str, context: Context) -> str:
    """Charge an order's card."""
    effect(f"charge {order_id}")
    await context.report_progress(1, 2)
    raise ToolError(f"the card of {order_id} has expired")


@mcp.resource("orders://policy")
def policy() -> str:
    return "Refunds take five days."


def serve_http():
    import socket

    import uvicorn

    app = mcp.streamable_http_app()
    app.routes.extend(mcp.sse_app().routes)
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


if __name__ == "__main__":
    if "--more" in sys.argv:
        mcp.tool()(charge)
    if "--http" in sys.argv:
        serve_http()
    else:
        mcp.run()
