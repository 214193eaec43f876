"""The web viewer and the two reports. None of it is public.

The page in ``static`` asks questions such as ``step?id=3``, and the server answers each with JSON.
An exported file carries the same page, with every answer written out beforehand.
"""

from tracebus.viewer._html import html_report
from tracebus.viewer._markdown import markdown_report
from tracebus.viewer.app import TokenNeeded, create_app
