"""The nginx configuration of docs/chat.md, in real nginx, in front of the real server."""

import base64
import hashlib
import os
import re
import shutil
import socket
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import required_parts
import trustme
from chat_server import PATIENCE, reserved_port
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from waiting import wait_until

DOCS = Path(__file__).parents[2] / "docs" / "chat.md"
MAIN = """
daemon off; master_process off; pid nginx.pid; error_log error.log; events {}
http {
    access_log access.log;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
    uwsgi_temp_path t; scgi_temp_path t;
    include chat.conf;
}
"""


class Front:
    def __init__(self, folder, served, port):
        self.folder, self.served, self.port = folder, served, port
        self.url = f"https://127.0.0.1:{port}"
        self.environ = {"SSL_CERT_FILE": str(folder / "ca.pem")}
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        certificate = authority.issue_cert("127.0.0.1")
        (folder / "chat").mkdir()
        certificate.cert_chain_pems[0].write_to_path(folder / "chat" / "fullchain.pem")
        certificate.private_key_pem.write_to_path(folder / "chat" / "privkey.pem")
        key = x509.load_pem_x509_certificate(certificate.cert_chain_pems[0].bytes()).public_key()
        encoded = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        self.pin = base64.b64encode(hashlib.sha256(encoded).digest()).decode()  # for Chromium
        (site,) = re.findall(r"```nginx\n(.*?)```", DOCS.read_text(), re.DOTALL)
        for shown, used in [
            ("listen 443", f"listen 127.0.0.1:{port}"),
            (":8787", f":{served.port}"),
        ]:
            assert site.count(shown) == 1
            site = site.replace(shown, used)
        (folder / "chat.conf").write_text(site)
        (folder / "nginx.conf").write_text(MAIN)

    def is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def http(self, address="127.0.0.1"):
        trust = ssl.create_default_context(cafile=self.folder / "ca.pem")
        transport = httpx.HTTPTransport(verify=trust, local_address=address)
        return httpx.Client(base_url=self.url, transport=transport, timeout=PATIENCE)


@contextmanager
def in_front_of(served, folder):
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin") or required_parts.missing(
        "nginx"
    )
    with reserved_port() as port:
        made = Front(folder, served, port)
        command = [nginx, "-p", folder, "-c", folder / "nginx.conf"]
        with subprocess.Popen(command) as process:
            try:
                wait_until(lambda: process.poll() is not None or made.is_up(), "nginx")
                assert process.poll() is None
                yield made
            finally:
                process.kill()
