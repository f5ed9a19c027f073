"""A real etcd and kube-apiserver. There is no kubelet, so pods are only what their status says."""

import asyncio
import contextlib
import json
import os
import secrets
import shutil
import ssl
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sandbox.process import Process, free_port, until
from sandbox.tools import BIN

Json = dict[str, Any]

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {
            "level": "Metadata",
            "userGroups": ["system:serviceaccounts"],
            "verbs": ["create", "update", "patch", "delete"],
        }
    ],
}


class Cluster:
    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.folder = folder
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.certificate = folder / "apiserver.crt"
        self._token = secrets.token_hex(16)
        self.headers = {"Authorization": f"Bearer {self._token}"}
        self.kubeconfig = self.write_kubeconfig("admin", self._token)
        # Nothing here may reach the user's own cluster or Helm settings.
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith("HELM_")
        } | {
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(folder / "cache"),
            "PATH": f"{BIN}:{os.environ['PATH']}",
        }

        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd_flags = {
            "data-dir": folder / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        (folder / "audit.json").write_text(json.dumps(AUDIT_POLICY))
        apiserver_flags = {
            "etcd-servers": etcd,
            "cert-dir": folder,
            "secure-port": self.port,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            # The API server makes this key for itself before it reads these flags.
            "service-account-key-file": folder / "apiserver.key",
            "service-account-signing-key-file": folder / "apiserver.key",
            "service-account-issuer": self.url,
            "service-cluster-ip-range": "10.96.0.0/16",
            "disable-admission-plugins": "ServiceAccount",
            "feature-gates": "MutatingAdmissionPolicy=true",
            "runtime-config": "admissionregistration.k8s.io/v1beta1=true",
            "audit-policy-file": folder / "audit.json",
            "audit-log-path": folder / "audit.log",
        }
        self._cleanup = cleanup
        self._etcd = self._run("etcd", etcd_flags)
        self.apiserver = self._run("kube-apiserver", apiserver_flags)

    def _run(self, name: str, flags: Json) -> Process:
        command = [str(BIN / name), *(f"--{flag}={value}" for flag, value in flags.items())]
        process = Process(command, self.folder / f"{name}.log", {"ETCD_UNSUPPORTED_ARCH": "arm64"})
        self._cleanup.callback(process.stop)
        return process

    def run_namespace_controller(self) -> Process:
        """Without it, a deleted namespace keeps its objects and stays Terminating."""
        flags = {
            "kubeconfig": self.kubeconfig,
            "controllers": "namespace",
            "leader-elect": "false",
            "secure-port": 0,
        }
        return self._run("kube-controller-manager", flags)

    async def ready(self) -> None:
        async def answers() -> bool:
            self.apiserver.check_running()
            with contextlib.suppress(OSError):
                await self.call("GET", "/readyz")
                return bool(await self.call("GET", "/api/v1/namespaces/default"))
            return False

        await until(answers, timeout=180)

    async def restart_apiserver(self) -> None:
        """It remembers no history from before its start, so an older watch then gets a 410."""
        self.apiserver.stop()
        self.apiserver.start()
        await self.ready()

    def back_up_etcd(self) -> None:
        self._etcd.freeze()
        try:
            shutil.copytree(self.folder / "etcd", self.folder / "backup")
        finally:
            self._etcd.thaw()

    async def restore_etcd(self) -> None:
        """Go back to the backup with no revision bump, so that resource versions go back too."""
        self.apiserver.stop()
        self._etcd.stop()
        shutil.rmtree(self.folder / "etcd")
        (self.folder / "backup").rename(self.folder / "etcd")
        self._etcd.start()
        await self.restart_apiserver()

    def write_kubeconfig(self, name: str, token: str, url: str | None = None) -> Path:
        cluster = {"server": url or self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": name}}],
            "current-context": "sandbox",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        path.chmod(0o600)
        return path

    async def run(self, *command: str | Path, stdin: str = "") -> str:
        """Run kubectl, helm or a shell against this cluster. A failure raises with its message."""
        done = await asyncio.to_thread(
            subprocess.run, command, input=stdin, env=self.env, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout

    async def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """Call the API as its administrator. A PATCH is a merge."""
        merge = "strategic-merge-patch+json" if path.startswith("/api/") else "merge-patch+json"
        headers = self.headers | {
            "Content-Type": f"application/{merge if method == 'PATCH' else 'json'}"
        }
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)

        def send() -> Json:
            context = ssl.create_default_context(cafile=self.certificate)
            with urllib.request.urlopen(request, context=context, timeout=60) as response:
                is_json = response.headers.get_content_type() == "application/json"
                return dict(json.load(response)) if is_json else {}

        return await asyncio.to_thread(send)

    def writes(self, namespace: str) -> list[Json]:
        """What the service accounts of a namespace have tried to write, from the audit log."""
        lines = (self.folder / "audit.log").read_text().split("\n")[:-1]
        account = f'"username":"system:serviceaccount:{namespace}:'
        return [json.loads(line) for line in lines if account in line]


@contextlib.contextmanager
def running_cluster() -> Iterator[Cluster]:
    with contextlib.ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pulsegate-"))
        cluster = Cluster(Path(folder), cleanup)
        asyncio.run(cluster.ready())
        yield cluster
