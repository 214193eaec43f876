"""Models, through their providers' official clients, each imported when first needed."""

from .models import Models as Models, require_access as require_access
