"""`python -m evalrun.cli.inspect_on_socket SOCKET view …` is `inspect view …`, listening on a Unix socket.

Inspect has no option for that. It can ask for a token on its port, but then it no longer keeps to its log folder, and
reads and deletes any file for whoever has the token.
"""

import functools
import runpy
import sys

import uvicorn

if __name__ == "__main__":
    uvicorn.Config = functools.partial(uvicorn.Config, uds=sys.argv.pop(1))  # type: ignore[misc, assignment]
    runpy.run_module("inspect_ai", run_name="__main__")
