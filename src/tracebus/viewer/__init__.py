"""The web viewer (``app``) and the two reports (``html``, ``markdown``). None of it is public.

The page in ``static`` asks questions such as ``step?id=3``, and the server answers each with JSON.
An exported file carries the same page, with every answer written out beforehand.
"""
