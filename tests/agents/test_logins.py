"""A made-up login that has run out is renewed at a mock of ours, and reaches its real file."""

import base64
import json
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agentvera_core import State
from agentvera_core.events import UsageRead
from tests.support.git import write

pytestmark = [pytest.mark.agents, pytest.mark.anyio]


class Renewal(BaseHTTPRequestHandler):
    """Answers every POST with new tokens. As a proxy it forwards nothing, and answers itself."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.dumps(self.server.tokens).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as secured:
            Renewal(secured, self.client_address, self.server)

    def log_message(self, *_):
        pass


@contextmanager
def renewing(tokens, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Renewal) as server:
        server.tokens, server.tls = tokens, tls
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def certify(bench, host):
    """A certificate that only this bench's CLIs trust."""
    key, certificate = bench.root / "key.pem", bench.root / "certificate.pem"
    subject = ["-subj", "/CN=mock", "-addext", f"subjectAltName=DNS:{host}"]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", *subject]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    bench.environment["NODE_EXTRA_CA_CERTS"] = str(certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return tls


def chatgpt_token(expires):
    claims = {"exp": expires, "https://api.openai.com/auth": {"chatgpt_plan_type": "plus"}}
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.x"


async def assert_renewed_and_unseen(bench, cli, file):
    with bench.as_the_hosts_environment():
        async with bench.fleet() as fleet:
            job = bench.job(cli, {"shell": f"sh -c 'cat ~/{file}'"})
            result = await bench.finish(fleet, await fleet.submit(job))

    assert (result.state, len(bench.results())) == (State.DONE, 1)
    assert "made-up-NEW" in (bench.home / file).read_text()
    assert "made-up-" not in bench.told()


async def test_claude_renews_its_subscription_though_a_key_lies_around(bench):
    scopes = ["user:inference", "user:profile"]
    old = {"accessToken": "made-up-1", "refreshToken": "made-up-OLD", "expiresAt": 1000}
    new = {"access_token": "made-up-2", "refresh_token": "made-up-NEW", "expires_in": 28800}
    file = ".claude/.credentials.json"
    bench.add_settings(file, {"claudeAiOauth": old | {"scopes": scopes, "subscriptionType": "max"}})
    del bench.environment["CLAUDE_CODE_OAUTH_TOKEN"], bench.environment["HTTP_PROXY"]
    bench.model.usage = 0.42
    with renewing(new | {"scope": " ".join(scopes)}, certify(bench, "platform.claude.com")) as url:
        bench.environment |= {"HTTPS_PROXY": url, "ANTHROPIC_API_KEY": "made-up-key"}
        await assert_renewed_and_unseen(bench, "claude", file)

    assert 42 in [reading.percent for reading in bench.seen(UsageRead)]  # with a key it tells none


async def test_codex_renews_its_subscription_though_a_key_lies_around(bench):
    old, new = (
        {"id_token": token, "access_token": token}
        for token in map(chatgpt_token, (1, int(time.time()) + 86400))
    )
    tokens = old | {"refresh_token": "made-up-OLD", "account_id": "a"}
    bench.add_settings(
        ".codex/auth.json", {"tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
    )
    config = bench.configuration[".codex/config.toml"]
    config = config.replace('env_key = "SCRIPTED_API_KEY"', "requires_openai_auth = true")
    write(
        bench.home, {".codex/config.toml": f"features.enable_request_compression = false\n{config}"}
    )
    bench.environment |= dict.fromkeys(("OPENAI_API_KEY", "CODEX_API_KEY"), "made-up-key")
    with renewing(new | {"refresh_token": "made-up-NEW"}) as url:
        bench.environment["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = url
        await assert_renewed_and_unseen(bench, "codex", ".codex/auth.json")
