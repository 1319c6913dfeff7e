"""What a call to a sandbox can raise, besides OSError for a file or a command that may not be run."""

# ruff: noqa: N818


class SandboxLost(Exception):
    """The infrastructure failed. Nothing that the agent does leads here, because it earns another attempt."""


class SandboxEnded(Exception):
    """The proxy is fine, but the service is over."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason
        """`exited`: the entrypoint ended or couldn't start. `helper`: the helper died, hung or spoke garbage."""


class CommandTimeout(Exception):
    """The command ran out of time."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


class OutputLimit(Exception):
    """A file is over its limit."""


class UnknownUser(Exception):
    """The image has no such user or group."""


class NotHealthy(Exception):
    """What was waited for can never hold."""
