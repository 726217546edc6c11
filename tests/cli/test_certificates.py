"""Downloads trust the certificates that the environment names."""

import http.server
import os
import shutil
import ssl
import subprocess
import threading

import pytest


class Empty(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "UNRELATED"])
def test_a_mirror_with_its_own_certificate(command, tmp_path, variable):
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem "
        "-out own.pem -subj /CN=mirror -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "own.pem", tmp_path / "key.pem")
    with http.server.HTTPServer(("127.0.0.1", 0), Empty) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        mirror = f"https://127.0.0.1:{server.server_port}"
        env = {"TRANSOM_MIRROR": mirror, "TRANSOM_CACHE": "cache", "no_proxy": "*"}
        env = os.environ | {"SSL_CERT_FILE": "", "CURL_CA_BUNDLE": "", variable: "own.pem"} | env
        message = command("run", "ReLU()", "mnist", "--download", status=1, env=env).stderr
    # Only a download that got through has a checksum to be wrong.
    assert ("certificate" if variable == "UNRELATED" else "has the MD5 checksum") in message
