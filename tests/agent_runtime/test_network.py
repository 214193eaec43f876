"""Proxies and certificates that `Runtime(env=)` gives to the clients in this process."""

import os
import socket
import ssl
import subprocess

import pytest
from bundles import node, write_bundle
from model_server import Handler, ModelServer

from agent_runtime import RunError, Runtime

every_provider = pytest.mark.parametrize("provider", ["anthropic", "openai", "gemini"])
ANSWER = {"result": {"text": "Hi."}}


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


def ask(provider, server, **env):
    server.play([{"text": "Hi."}])
    bundle = write_bundle({"ask": node("prompt", model=f"{provider}/m", user="Hi.")})
    return Runtime(env=server.environment() | env).run(bundle)


@pytest.fixture
def dead_end():
    """An address that refuses connections."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


@every_provider
def test_a_proxy_in_env_beats_the_inherited_one(provider, model_server, dead_end, monkeypatch):
    class Proxy(Handler):
        def do_POST(self):
            self.path = self.path.removeprefix(dead_end)
            super().do_POST()

    monkeypatch.setattr(model_server, "RequestHandlerClass", Proxy)
    monkeypatch.setenv("http_proxy", dead_end)
    proxy = model_server.base_urls()["ANTHROPIC_BASE_URL"]
    urls = {name: url.replace(proxy, dead_end) for name, url in model_server.base_urls().items()}

    assert ask(provider, model_server, HTTP_PROXY=proxy, **urls) == ANSWER


@pytest.mark.parametrize("env", [{"NO_PROXY": "example.com, 127.0.0.1"}, {"HTTP_PROXY": ""}])
def test_env_can_turn_an_inherited_proxy_off(env, model_server, dead_end, monkeypatch):
    monkeypatch.setenv("http_proxy", dead_end)
    assert ask("openai", model_server, **env) == ANSWER


class SecureServer(ModelServer):
    def base_urls(self):
        return {name: url.replace("http:", "https:") for name, url in super().base_urls().items()}


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A model server whose self-signed certificate is in the file `secure.certificate`."""
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    server, context = SecureServer(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.certificate = folder / "certificate.pem"
    context.load_cert_chain(server.certificate, folder / "key.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with server:
        yield server


@every_provider
def test_a_certificate_in_env_is_trusted(provider, secure):
    assert ask(provider, secure, SSL_CERT_FILE=secure.certificate) == ANSWER


@every_provider
def test_an_untrusted_certificate_is_named_and_not_retried(provider, secure, caplog):
    with pytest.raises(RunError, match=r"127\.0\.0\.1 is not trusted: self.signed.*SSL_CERT_FILE"):
        ask(provider, secure)
    assert "retrying" not in caplog.text


def test_a_missing_certificate_file_is_named(model_server):
    with pytest.raises(RunError, match=r"SSL_CERT_FILE 'none\.pem': No such file"):
        ask("openai", model_server, SSL_CERT_FILE="none.pem")
