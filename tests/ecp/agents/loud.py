"""Prints a megabyte in each step, with a JSON object in it and no line end."""

from serving import serve

import ecp


class Loud:
    @ecp.on_step
    def step(self, text):
        print('{"id": 1}\n' + "x" * 2**20, end="")
        return f"Heard: {text}"


serve(Loud())
