"""Recording and replaying HTTP requests, below the parsing of the client that makes them.

A file for each HTTP library turns its requests into an ``Outgoing``. That is answered by a replay
(``_answers``), or else it is sent, and an ``Exchange`` sees the reply's bytes go by. Clients that
retry have a file too, which only says where a ``ClientCall`` begins and ends.
"""
