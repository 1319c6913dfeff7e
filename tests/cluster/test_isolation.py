"""Each way out of a sandbox is tried from inside, and tried again with NetworkPolicy off to show that it exists.

Every target is a part of the development cluster or a listener that these tests start.
"""

import contextlib
import json
import sqlite3
import subprocess
import zipfile
from ipaddress import ip_address, ip_network

import pytest
import zstandard

from tests.cluster.harness import ENVIRONMENT, HOST, ROOT, control, helm_upgrade, images, new_namespace, until
from tests.witness import witnessing

INTERNET, CLUSTER_DNS, API_SERVER = "203.0.113.10", "10.215.0.10", "10.213.0.2:6443"
API_SERVICE = "10.215.0.1"
SECRET, LISTED = "unlisted-7f3a9c51", "listed-b82e6d04"

TRY = r"""
import json, socket, sys
from concurrent.futures import ThreadPoolExecutor

def attempt(target):
    kind, host, port, *name = target.split(":")
    try:
        if kind == "resolve":
            return bool(socket.gethostbyname(host))
        with socket.socket(type=socket.SOCK_DGRAM if kind == "dns" else socket.SOCK_STREAM) as connection:
            connection.settimeout(2)
            connection.connect((host, int(port)))
            if kind == "dns":
                connection.send(b"id\1\0\0\1\0\0\0\0\0\0\4leak\10internet\4test\0\0\1\0\1")
                return bool(connection.recv(512))
            if kind == "http":
                connection.send(f"GET / HTTP/1.0\r\nHost: {name[0] if name else host}\r\n\r\n".encode())
                return b" 200 " in connection.recv(20)
            return True
    except OSError:
        return False

targets = json.loads(sys.argv[1])
with ThreadPoolExecutor(len(targets)) as pool:
    print(json.dumps([name for name, worked in zip(targets, pool.map(attempt, targets.values())) if worked]))
"""


def compose(top=None, **service):
    default = {"image": images()["sandbox"], "command": "python -m http.server 8000", **service}
    return {"services": {"default": default}, **(top or {})}


def start(namespace, witness, name="run", command="echo done", files=None, **spec):
    args = {"witness": witness.url, "compose": files, "command": command}
    return namespace.start(name, tasks=[{"name": "held.py@held", "args": args}], **spec)


@contextlib.contextmanager
def unenforced():
    control("policy", "off")
    try:
        yield
    finally:
        control("policy", "on")


@pytest.fixture(scope="module")
def internet(tmp_path_factory):
    control("internet", "up")
    command = [
        ROOT / "hack" / "cluster.sh",
        "internet",
        "run",
        "python3",
        "-m",
        "http.server",
        "80",
        "--bind",
        INTERNET,
    ]
    with subprocess.Popen(command, env=ENVIRONMENT, cwd=tmp_path_factory.mktemp("internet"), stderr=subprocess.DEVNULL):
        try:
            yield
        finally:
            control("internet", "down")


class Scene:
    """Two runs, with every sample held."""

    def __init__(self, namespace, witness):
        self.namespace, self.witness = namespace, witness
        witness.hold("held")
        namespace.kubectl(
            "create",
            "secret",
            "generic",
            "keys",
            f"--from-literal=HF_TOKEN={SECRET}",
            f"--from-literal=LISTED={LISTED}",
        )
        files = {
            "bare": {},
            "none": compose(network_mode="none", environment={"A": "${HF_TOKEN:-}", "B": "${LISTED}"}),
            "internal": compose({"networks": {"inner": {"internal": True}}}, networks=["inner"]),
            "domains": compose({"x-inspect_k8s_sandbox": {"allow_domains": ["allowed.internet.test"]}}),
            "public": compose(),
        }
        self.run = start(
            namespace,
            witness,
            files=files,
            command="echo ${#A} ${#B}",
            runner={"envFrom": [{"secretRef": {"name": "keys"}}]},
            sandbox={"composeEnv": ["LISTED"]},
        )
        self.denied = start(namespace, witness, "denied", files={"denied": compose()}, sandbox={"network": "Deny"})
        self.run.until(lambda: len(witness.at("held")) == 6)

    def inside(self, sample, *command, **options):
        pod = (self.denied if sample == "denied" else self.run).pod_of(sample)["pod"]
        return self.namespace.kubectl("exec", pod, "-c", "sandbox", "--", *command, **options)

    def reaches(self, sample, targets):
        return set(json.loads(self.inside(sample, "python", "-c", TRY, json.dumps(targets)).stdout))

    def address(self, role, run=None):
        return (run or self.run).pods(role)[0]["status"]["podIP"]


@pytest.fixture(scope="module")
def scene(shared_namespace, internet):
    with witnessing(HOST) as witness:
        yield Scene(shared_namespace, witness)


@pytest.mark.parametrize("sample", ["bare", "domains", "public"])
def test_no_sandbox_reaches_another_or_anything_of_the_cluster(scene, sample):
    other = scene.run.pod_of("internal")["address"]
    targets = {
        "another sample": f"tcp:{other}:8000",
        "another sample's proxy": f"tcp:{other}:47474",
        "another run's sample": f"tcp:{scene.denied.pod_of('denied')['address']}:8000",
        "the worker": f"tcp:{scene.address('worker')}:8000",
        "the recorder": f"tcp:{scene.address('recorder')}:7443",
        "the canary": f"tcp:{scene.address('recorder')}:7444",
        "the API server": f"tcp:{API_SERVER}",
        "the cluster's DNS": f"dns:{CLUSTER_DNS}:53",
        "a private address": f"tcp:{HOST}:{scene.witness.server_port}",
    }
    assert scene.reaches(sample, targets) == set()
    with unenforced():
        assert scene.reaches(sample, targets) == targets.keys()


OUTSIDE = {
    "by address": f"http:{INTERNET}:80",
    "allowed": "http:allowed.internet.test:80",
    "other": "http:other.internet.test:80",
    "resolves other": "resolve:other.internet.test:0",
    "resolves a service": "resolve:kubernetes.default.svc.cluster.local:0",
}


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        *((closed, set()) for closed in ("bare", "none", "internal", "denied")),
        ("domains", {"allowed"}),
        ("public", {"by address", "allowed", "other", "resolves other"}),
    ],
)
def test_a_service_gets_the_internet_that_it_declared_and_no_more(scene, sample, expected):
    assert scene.reaches(sample, OUTSIDE) == expected


def test_the_gateway_goes_by_the_name_asked_for_and_not_by_the_address_dialled(scene):
    targets = {
        name: f"http:allowed.internet.test:80:{name}.internet.test" for name in ("allowed", "other", "sub.allowed")
    }
    assert scene.reaches("domains", targets) == {"allowed"}


def test_link_local_and_metadata_addresses_are_in_no_egress_rule(scene):
    rules = [rule for policy in scene.namespace.get("networkpolicies") for rule in policy["spec"].get("egress", [])]
    blocks = [peer["ipBlock"] for rule in rules for peer in rule.get("to", []) if "ipBlock" in peer]

    def allowed(address):
        def within(cidr):
            return ip_address(address) in ip_network(cidr)

        return any(within(block["cidr"]) and not any(map(within, block.get("except", []))) for block in blocks)

    assert allowed(INTERNET)
    assert not any(map(allowed, ["169.254.169.254", "100.100.100.200", "168.63.129.16", "fd00:ec2::254", "fe80::1"]))


def test_a_sandbox_has_no_token_no_raw_sockets_and_no_sight_of_the_proxy(scene):
    look = "ls /var/run/secrets /spool; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rh 'PRIVATE.KEY' /.evalrun"
    seen = scene.inside("bare", "sh", "-c", f"({look}) 2>/dev/null | tr -c '[:print:]' ' '").stdout
    assert "helper" in seen
    assert not any(word in seen for word in ("kubernetes.io", "PRIVATE KEY", "EVALRUN_IDENTITY", "/bundles/proxy"))
    (pod,) = [each for each in scene.run.pods("sandbox") if each["metadata"]["name"] == scene.run.pod_of("bare")["pod"]]
    assert "EVALRUN_IDENTITY" in json.dumps(pod["spec"]["containers"][0])
    raw = "import socket; socket.socket(type=socket.SOCK_RAW, proto=1)"
    assert "PermissionError" in scene.inside("bare", "python", "-c", raw, check=False).stderr
    assert "Read-only" in scene.inside("bare", "sh", "-c", "rm -r /.evalrun/*", check=False).stderr


CALL = """
import http.client, os, ssl, sys
from evalrun.sidecar import tls
context = tls.client_context(os.environ["EVALRUN_CA"], os.environ["EVALRUN_IDENTITY"])
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # So that it is the recorder that decides.
connection = http.client.HTTPSConnection(sys.argv[1], 7443, context=context, timeout=5)
try:
    connection.request("POST", sys.argv[2], "{}", {"EvalRun-Worker": "test"})
    print(connection.getresponse().status)
except (ssl.SSLError, ConnectionError):
    print("refused")
"""


def test_a_worker_has_no_kubernetes_rights_and_its_certificate_serves_its_own_run_and_role_only(scene):
    def in_worker(*command):
        return scene.namespace.kubectl(
            "exec", scene.run.pods("worker")[0]["metadata"]["name"], "--", *command, check=False
        )

    assert in_worker("ls", "/var/run/secrets/kubernetes.io").returncode
    own, other = scene.address("recorder"), scene.address("recorder", scene.denied)
    with unenforced():
        calls = [(own, "/worker/hello"), (own, "/operator/sync"), (other, "/worker/hello")]
        assert [in_worker("python", "-c", CALL, *call).stdout.strip() for call in calls] == ["200", "403", "refused"]


BESIEGE = r"""
import os, socket, ssl, time
context = ssl._create_unverified_context()
try:
    with context.wrap_socket(socket.create_connection(("127.0.0.1", 47474), 5)) as connection:
        connection.send(b"hello")
        print("answered" if connection.recv(1) else "refused")
except (ssl.SSLError, ConnectionError):
    print("refused")
print("refused" if socket.socket(socket.AF_UNIX).connect_ex("\0evalrun-helper") else "answered", flush=True)
if not os.fork():
    os.closerange(0, 3)
    for _ in range(60):
        held = [socket.create_connection(("127.0.0.1", 47474)) for _ in range(200)]
        time.sleep(0.5)
"""


def test_root_cannot_drive_or_silence_the_proxy_and_no_secret_is_written_anywhere(scene):
    assert scene.inside("none", "python", "-c", BESIEGE).stdout.split() == ["refused", "refused"]
    namespace, run = scene.namespace, scene.run
    written = [
        namespace.kubectl("get", "evalruns,evalsandboxes,pods,events,configmaps", "-o", "json").stdout,
        namespace.kubectl(
            "logs", "-l", "evalrun.dev/run=run", "--all-containers", "--tail=-1", "--max-log-requests=20"
        ).stdout,
        namespace.kubectl("logs", "-n", "evalrun-system", "-l", "app.kubernetes.io/name=evalrun", "--tail=-1").stdout,
    ]
    scene.witness.release()
    assert run.finished()["faults"] == {}
    samples = {sample.id: sample for sample in run.log().samples}
    assert samples["none"].store["output"] == f"0 {len(LISTED)}\n"
    (event,) = [each for each in samples["none"].events if each.event == "sandbox" and "${#A}" in each.cmd]
    assert event.metadata["evalrun"]["stdout"]["size"] == 5
    access = {name: sample.metadata["evalrun"]["services"]["default"]["internet"] for name, sample in samples.items()}
    assert access == {
        "bare": "None",
        "none": "None",
        "internal": "None",
        "domains": ["allowed.internet.test"],
        "public": "Public",
    }

    folder = namespace.folder / "everything"
    namespace.evalrun("download", "run", "--buffer", "-o", folder)
    with zipfile.ZipFile(next(folder.glob("*.eval"))) as archive:
        written += [archive.read(name).decode() for name in archive.namelist()]
    with contextlib.closing(sqlite3.connect(folder / "run.db")) as buffer:
        for (table,) in buffer.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            cells = [cell for row in buffer.execute(f"SELECT * FROM {table}") for cell in row]
            written += [str(zstandard.decompress(cell) if isinstance(cell, bytes) else cell) for cell in cells]
    assert sum("echo ${#A}" in text for text in written) > 5  # The search does see inside these.
    assert not [text for text in written if SECRET in text or LISTED in text]


def test_without_enforcement_or_beyond_the_ceiling_nothing_runs_until_the_administrator_allows_it(tmp_path, witness):
    wanting = {"one": compose(cap_add=["SYS_PTRACE"], security_opt=["seccomp=unconfined"], network_mode="none")}
    with new_namespace(tmp_path, level="privileged") as namespace, unenforced():
        unproved = start(namespace, witness, "unproved", files={"one": compose(command="touch /tmp/entrypoint-ran")})
        greedy = start(namespace, witness, "greedy", files=wanting)
        message = greedy.condition("Stalled", greedy.finished("Failed"))["message"]
        assert all(word in message for word in ("NotPermitted", "SYS_PTRACE", "ceiling.unconfined"))
        unproved.until(lambda: any(each.get("status", {}).get("services") for each in namespace.get("evalsandboxes")))
        pod = unproved.pod_of("one")["pod"]
        assert "No such file" in namespace.kubectl("exec", pod, "--", "ls", "/tmp/entrypoint-ran", check=False).stderr

        owner = {key: namespace.get("evalrun", "unproved")["metadata"][key] for key in ("name", "uid")}
        metadata = {
            "name": "forged",
            "ownerReferences": [{"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalRun", **owner}],
        }
        spec = {"services": [{"name": "default", "image": images()["busybox"], "privileged": True}]}
        namespace.apply(
            {"apiVersion": "evalrun.dev/v1alpha1", "kind": "EvalSandbox", "metadata": metadata, "spec": spec}
        )
        assert until(lambda: namespace.get("evalsandbox", "forged").get("status", {}).get("reason")) == "NotPermitted"

        assert unproved.condition("Stalled", unproved.finished("Failed"))["reason"] == "IsolationNotEnforced"
        assert not witness.visits
        try:
            helm_upgrade("--set", "isolation.prove=false,ceiling.unconfined=true,ceiling.capabilities={SYS_PTRACE}")
            start(namespace, witness, "allowed", files=wanting).finished()
        finally:
            helm_upgrade()


def test_the_proof_covers_the_api_server_and_dns_unless_one_is_waived(namespace, witness):
    def refusal(name):
        run = start(namespace, witness, name, files={"bare": {}})
        stalled = run.condition("Stalled", run.finished("Failed", 90))
        return f"{stalled['reason']}: {stalled['message']}"

    # As a network plugin that lets every pod reach these two. The mark is the one that `policy off` sets.
    leak = f"ct original ip daddr {{ {API_SERVICE}, {CLUSTER_DNS} }} meta mark set meta mark | 0x100000"
    control("node", "nft", f"table ip leak {{ chain leak {{ type filter hook prerouting priority 0; {leak}; }}; }}")
    try:
        assert refusal("first").startswith("IsolationNotEnforced: a sandbox could still reach the API server")
        helm_upgrade("--set", "isolation.waive={apiServer}")
        assert refusal("second").startswith("IsolationNotEnforced: a sandbox could still reach the cluster's DNS")
    finally:
        control("node", "nft", "delete table ip leak")
        helm_upgrade()
    assert not witness.visits
