import os
import subprocess
import sys

import pytest

from pulsegate.settings import Settings
from sandbox.generate import generated_files


def pulsegate(*arguments, **env):
    command = [sys.executable, "-m", "pulsegate", *arguments]
    env = os.environ | {"KUBECONFIG": "/nonexistent"} | env
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--port=http"], "port"),
        (["--namespace=Not_Legal"], "namespace"),
        (["--share=shop"], "two or more namespaces"),
        (["--share=shop,pay", "--namespace=shop"], "pay is not among"),
        (["--allow-cidr=10.0.0.1/8"], "has host bits set"),
        (["--advertise=pod:1"], "must be a URL"),
        (["--peer-secret=0123456789abcdef"], "PULSEGATE_PEER_SECRET"),
        (["--tls-dir=/nonexistent"], "cannot use tls.crt"),
        (["--standalone", "--host=203.0.113.1"], "loopback only"),
    ],
)
def test_a_mistake_gets_one_line(flags, cause):
    done = pulsegate("serve", *flags)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize("kubeconfig", ["", "a: [", "{}"])
def test_without_a_cluster_it_points_to_standalone(tmp_path, kubeconfig):
    (tmp_path / "config").write_text(kubeconfig)
    done = pulsegate("serve", KUBECONFIG=str(tmp_path / "config"))
    assert done.returncode == 1
    assert "--standalone" in done.stderr.splitlines()[-1]


def test_a_port_in_use_gets_one_line(standalone):
    done = pulsegate("serve", PULSEGATE_STANDALONE="TRUE", PULSEGATE_PORT=str(standalone.port))
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert f"cannot listen on 127.0.0.1:{standalone.port}" in line


def test_variables_as_people_write_them(monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/nonexistent")
    monkeypatch.setenv("PULSEGATE_NAMESPACE", "shop, pay,shop,")
    monkeypatch.setenv("PULSEGATE_LOG_LEVEL", "DEBUG")
    monkeypatch.setenv("PULSEGATE_PORT", "")
    monkeypatch.setenv("PULSEGATE_SHARE", "shop, pay;*;")
    monkeypatch.setenv("PULSEGATE_ALLOW_CIDR", "10.0.0.0/8, 2001:DB8::1")
    monkeypatch.setenv("PULSEGATE_ADVERTISE", "2001:db8::1")
    settings = Settings()
    assert settings.share == [["shop", "pay"], ["*"]]
    assert list(map(str, settings.allow_cidr)) == ["10.0.0.0/8", "2001:db8::1/128"]
    assert settings.peer_url == "http://[2001:db8::1]:8761"
    assert (settings.namespace, settings.own_namespace) == (["shop", "pay"], "shop")
    assert (settings.log_level, settings.port, settings.anonymous) == ("debug", 8761, False)


def test_generated_files_match_the_models():
    stale = [path.name for path, text in generated_files().items() if path.read_text() != text]
    assert not stale, "run `make generate`"
