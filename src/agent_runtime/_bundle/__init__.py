"""Reading a bundle's folder into checked, typed structures."""

from .load import (
    InvalidBundle as InvalidBundle,
    cached_bundle as cached_bundle,
    load_bundle as load_bundle,
)
