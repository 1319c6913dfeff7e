"""Where things are in a sandbox pod, and the commands that its containers run."""

PROXY_PORT = 47474
PROXY_UID = 65532
DNS_ADDRESS = ("127.0.0.11", 53)
"""Docker's, which some configurations name, and which leaves 127.0.0.1 to a server of the task's."""
DNS_PROBE = b"er\1\0\0\1\0\0\0\0\0\0\x0akubernetes\7default\3svc\7cluster\5local\0\0\1\0\1"
"""A query that a cluster's resolver answers by itself, and so at once."""
# Abstract, so it needs no file, and works wherever containers share a network namespace (gVisor and Kata too).
HELPER_ADDRESS = "\0evalrun-helper"

SHARED_DIR = "/.evalrun"
SPOOL_DIR = "/spool"
DESCRIBE_FIFO = f"{SHARED_DIR}/hold"
DOCKER_MARKER = ".dockerenv"
"""Programs look for it at the root to learn that they are in a container. The helper's bundle has one."""
TERMINATION_LOG = "/dev/termination-log"

CA_ENV = "EVALRUN_CA"
IDENTITY_ENV = "EVALRUN_IDENTITY"
POD_UID_ENV = "EVALRUN_POD_UID"

HELPER_CAPABILITIES = ("KILL", "SETGID", "SETPCAP", "SETUID")

# The proxy image holds two bundles of CPython. The second is copied to SHARED_DIR.
PROXY_BUNDLE = "/bundles/proxy"
HELPER_BUNDLE = "/bundles/helper"

DESCRIBE_ROLE_ENV = "EVALRUN_DESCRIBE"
# Every shell corrects a wrong PWD, so a process that still has this one was not started by a shell.
DESCRIBE_PWD = "/evalrun-untouched"


def proxy_command() -> list[str]:
    """Also the proxy image's ENTRYPOINT."""
    return _command(PROXY_BUNDLE, "proxy")


def install_command(mounts: list[str]) -> list[str]:
    """The proxy's postStart hook. `mounts` has the kind of each of the service's mounts, in order."""
    return _command(HELPER_BUNDLE, "install", *mounts)


def mount_subpath(index: int) -> str:
    return f"mounts/{index}"


def helper_command(drop_capabilities: list[str]) -> list[str]:
    """`drop_capabilities` is what the task drops. Only `ALL` and the helper's own matter here."""
    dropped = [name for name in HELPER_CAPABILITIES if name in drop_capabilities or "ALL" in drop_capabilities]
    return _command(SHARED_DIR, "helper", *dropped)


def seed_command(volumes: list[tuple[str, str]]) -> list[str]:
    """Each volume is a path in the image, and the side path at which the volume for it is mounted."""
    return _command(SHARED_DIR, "seed", *(path for volume in volumes for path in volume))


def describe_marker() -> list[str]:
    """A command that only sleeps."""
    return _command(SHARED_DIR, "sleep", "marker")


def describe_identity() -> list[str]:
    return _command(SHARED_DIR, "sleep", "identity")


def describe_containers(proxy_image: str, image: str, volume: str) -> list[dict[str, object]]:
    """The containers of a pod that finds out how `image` starts, in the order in which they must be listed.

    The pod needs `shareProcessNamespace`, no `runAsUser` of its own, and an emptyDir named `volume`.
    The answer is the termination message of the first container. The others never end.
    """
    shared = {"name": volume, "mountPath": SHARED_DIR}
    as_observer = {"runAsUser": PROXY_UID, "runAsGroup": PROXY_UID}  # Or it couldn't read their variables.

    def of_image(name: str, **fields: object) -> dict[str, object]:
        return {"name": name, "image": image, "volumeMounts": [{**shared, "readOnly": True}], **fields}

    def held(role: str, **fields: object) -> dict[str, object]:
        env = [{"name": name, "value": value} for name, value in describe_env(role).items()]
        return of_image(role, env=env, stdin=True, securityContext={**as_observer}, **fields)

    observer: dict[str, object] = {
        "name": "observer",
        "image": proxy_image,
        "command": _command(PROXY_BUNDLE, "describe", TERMINATION_LOG),
        "lifecycle": {"postStart": {"exec": {"command": _command(PROXY_BUNDLE, "prepare-describe")}}},
        "securityContext": {**as_observer},
        "volumeMounts": [shared],
    }
    return [
        observer,
        of_image("identity", command=describe_identity()),
        held("plain"),
        held("marked", args=describe_marker()),
    ]


def describe_env(role: str) -> dict[str, str]:
    return {DESCRIBE_ROLE_ENV: role, "LD_PRELOAD": DESCRIBE_FIFO, "PWD": DESCRIBE_PWD}


def _command(bundle: str, program: str, *arguments: str) -> list[str]:
    # Through its own loader, so the image needs no C library. No word here is "python": agents run `pkill -f python`.
    loader = [f"{bundle}/evalrun", "--inhibit-cache", "--library-path", f"{bundle}/lib"]
    return [*loader, f"{bundle}/runtime", "-ISB", "-Xutf8", f"{bundle}/main.pyc", program, *arguments]
