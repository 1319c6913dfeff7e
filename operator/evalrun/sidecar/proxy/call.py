"""One request of the worker's. It outlives the connection that it came on."""

from __future__ import annotations

from evalrun.sidecar import loop, wire
from evalrun.sidecar.proxy.spool import Spool


class Call:
    def __init__(self, request: wire.Message, spool_folder: str) -> None:
        self.request = request
        self.input = Spool(spool_folder)
        limit = max(1, request.get("limit", 0))
        self.outputs = Spool(spool_folder, limit), Spool(spool_folder, limit)
        self.received = 0
        self.input_error: wire.CallError | None = None
        self.task: loop.Task | None = None
        self.result: wire.Message | None = None

    def take_input(self, data: bytes) -> None:
        self.received += len(data)
        try:
            if not self.input_error:
                self.input.append(data)
        except wire.CallError as error:
            self.input_error = error

    @property
    def output_size(self) -> int:
        return self.outputs[0].size + self.outputs[1].size

    def read_output(self, offset: int) -> bytes:
        """From standard output and standard error laid end to end."""
        first, second = self.outputs
        data = first.read(offset) if offset < first.size else b""
        end = offset + len(data)
        return data + second.read(end - first.size, wire.CHUNK - len(data)) if end >= first.size else data

    def close(self) -> None:
        for spool in (self.input, *self.outputs):
            spool.close()
