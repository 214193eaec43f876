"""The bundled engine: runs a loaded bundle on the current loop."""

from .entry import execute as execute
from .entry import prepare as prepare
