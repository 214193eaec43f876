from starlette.applications import Starlette
from starlette.routing import Route
