"""A timestamp authority on loopback. openssl makes its replies."""

import datetime
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

SETTINGS = """
[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4.1
digests = {digests}
ess_cert_id_alg = sha256
"""


def certificate(name, key, issuer, issuer_key, seconds, extension):
    now = datetime.datetime.now(datetime.UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string(issuer),
        subject_name=x509.Name.from_rfc4514_string(name),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(days=1),
        not_valid_after=now + datetime.timedelta(seconds=seconds),
    )
    signed = builder.add_extension(extension, critical=True).sign(issuer_key, hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.PEM)


class Authority:
    """`root` is the file that makes it trusted. `answer` may be replaced, and `requests` has all that was sent."""

    def __init__(self, folder, *, seconds=86_400, curve=False, digests="sha256", name="CN=Loopback stamps,O=Example"):
        folder.mkdir()
        self.folder, self.root, self.requests, self.status = folder, folder / "root.pem", [], 200
        top = ec.generate_private_key(ec.SECP256R1())
        key = ec.generate_private_key(ec.SECP256R1()) if curve else rsa.generate_private_key(65537, 2048)
        stamping = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.TIME_STAMPING])
        self.root.write_bytes(certificate("CN=Root", top, "CN=Root", top, 86_400, x509.BasicConstraints(True, None)))
        (folder / "signer.pem").write_bytes(certificate(name, key, "CN=Root", top, seconds, stamping))
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        (folder / "signer.key").write_bytes(key.private_bytes(*form))
        (folder / "serial").write_text("01\n")
        (folder / "tsa.cnf").write_text(SETTINGS.format(digests=digests))

    def openssl(self, *arguments):
        return subprocess.run(["openssl", "ts", *arguments], cwd=self.folder, capture_output=True, check=True).stdout

    def reply(self, request):
        (self.folder / "request").write_bytes(request)
        return self.openssl("-reply", "-config", "tsa.cnf", "-queryfile", "request")

    answer = reply

    @contextmanager
    def serving(self):
        authority = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                authority.requests.append(self.rfile.read(int(self.headers["Content-Length"])))
                if (body := authority.answer(authority.requests[-1])) is not None:
                    self.send_response(authority.status)
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            self.url = f"http://127.0.0.1:{server.server_port}/"
            try:
                yield self
            finally:
                server.shutdown()
