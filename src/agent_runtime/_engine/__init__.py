"""The bundled engine: runs a loaded bundle on the current loop."""

from .entry import execute as execute, prepare as prepare
