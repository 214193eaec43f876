import environments
import pytest
from requirements import require
from scripted_model import ScriptedModel

pytest.register_assert_rewrite("unchanged")


@pytest.fixture(scope="module")
def programs(request):
    """Runs programs in the module's ENVIRONMENT, with its PRELOAD imported. See unchanged.py."""
    from unchanged import Programs  # Only now are its assertions rewritten.

    name = request.module.ENVIRONMENT
    require(environments.is_ready(name), f"env-{name} is missing: run make test-frameworks")
    with ScriptedModel() as model:
        programs = Programs(name, request.module.PRELOAD, model)
        yield programs
        programs.close()
