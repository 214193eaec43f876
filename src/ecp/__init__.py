"""Serve an agent to an evaluator that speaks the Evaluation Context Protocol."""

from ecp.decorators import Result, agent, expose_state, on_reset, on_step
from ecp.server import aserve, asgi_app, serve, serve_http

__all__ = [
    "Result",
    "agent",
    "aserve",
    "asgi_app",
    "expose_state",
    "on_reset",
    "on_step",
    "serve",
    "serve_http",
]
