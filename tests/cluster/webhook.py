"""An admission webhook for one namespace's sandbox pods, served by the test."""

import base64
import contextlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.cluster.harness import HOST, sh, until


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        self.server.called = True
        answer = {"allowed": True} if request["dryRun"] else self.server.decide(request["object"])
        body = json.dumps(review | {"response": {"uid": request["uid"], **answer}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def patch(*operations):
    return {
        "allowed": True,
        "patchType": "JSONPatch",
        "patch": base64.b64encode(json.dumps(operations).encode()).decode(),
    }


@contextlib.contextmanager
def admitting(namespace, decide):
    """`decide` takes a pod, and gives the AdmissionReview's response."""
    key, certificate = namespace.folder / "webhook.key", namespace.folder / "webhook.pem"
    sh("openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=webhook",
       "-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate)  # fmt: skip
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer((HOST, 0), _Handler) as server:
        server.socket, server.decide, server.called = (
            context.wrap_socket(server.socket, server_side=True),
            decide,
            False,
        )
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        webhook = {
            "name": "test.evalrun.dev",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": f"https://{HOST}:{server.server_port}",
                "caBundle": base64.b64encode(certificate.read_bytes()).decode(),
            },
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
            "objectSelector": {"matchLabels": {"evalrun.dev/role": "sandbox"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        }
        kind = "MutatingWebhookConfiguration"
        header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": namespace.name}}
        namespace.apply(header | {"webhooks": [webhook]})
        trial = ["run", "trial", "--image=none", "--labels=evalrun.dev/role=sandbox", "--dry-run=server"]
        try:
            until(lambda: namespace.kubectl(*trial, check=False) and server.called)
            yield
        finally:
            sh("kubectl", "delete", kind, namespace.name)
            server.shutdown()
