"""These checks run in the environment that has the frameworks: `make test-frameworks`."""

import os

import ecp_environments

# The frameworks read their telemetry settings as they are imported.
os.environ.update(ecp_environments.OFFLINE)
