import sys

import ecp


def serve(agent):
    if "--http" in sys.argv:
        ecp.serve_http(agent, port=0)
    else:
        ecp.serve(agent)
