"""Reading a bundle's folder into checked, typed structures."""

from .load import InvalidBundle as InvalidBundle
from .load import cached_bundle as cached_bundle
from .load import load_bundle as load_bundle
