"""Whether a sandbox's egress gateway is still there. The operator may say so only after the sample has ended."""

import asyncio
import contextlib

from evalrun.api.control import Problem
from evalrun.sidecar import layout

_PATIENCE_SECONDS = 10


async def loss(address: str, attempt: str, port: int = layout.PROXY_PORT) -> Problem | None:
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            reader, writer = await asyncio.open_connection(address, port)
            with contextlib.closing(writer):
                name = await reader.read(256)
    except OSError as error:
        cause = str(error) or "no answer"
    else:
        # One that the agent has flooded hangs up without its name, and that must not earn an attempt.
        if not name or attempt.encode() in name:
            return None
        cause = "another pod has its address"
    return Problem(reason="ConnectionLost", message=f"the egress gateway can't be reached: {cause}")
