"""The bundled engine: runs a loaded bundle on the current loop."""

from .entry import execute as execute, prepare as prepare, refuse_stop_within as refuse_stop_within
from .journal import Journal as Journal
