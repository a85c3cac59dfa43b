"""A timestamp authority whose tokens OpenSSL makes, under certificates that a test can spoil."""

import subprocess
import threading
from datetime import UTC, datetime, timedelta
from hashlib import sha256

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from keelmark.anchor.transport import QUERY_END, QUERY_NONCE, QUERY_START
from support.services import Answer

PEM = serialization.Encoding.PEM
_CONFIG = """[tsa]
default_tsa = t
[t]
serial = serial
signer_cert = tsa.pem
signer_key = tsa.key
certs = chain.pem
signer_digest = sha256
default_policy = 1.2.3.4.1
digests = sha256
accuracy = secs:1
ess_cert_id_alg = sha256
"""


def der(tag, *parts):
    size = len(content := b"".join(parts))
    spelled = size.to_bytes((size.bit_length() + 7) // 8)
    return bytes([tag]) + (bytes([size]) if size < 128 else bytes([128 + len(spelled)]) + spelled) + content


def key_usage(*allowed):
    names = "digital_signature content_commitment key_encipherment data_encipherment key_agreement key_cert_sign"
    return x509.KeyUsage(**{name: name in allowed for name in f"{names} crl_sign encipher_only decipher_only".split()})


def _new_key(kind):
    curves = {"P-256": ec.SECP256R1(), "P-384": ec.SECP384R1()}
    return ec.generate_private_key(curves[kind]) if kind in curves else rsa.generate_private_key(65537, 2048)


def _certify(name, key, issuer, issuer_key, *, days=(-30, 30), **extensions):
    """An extension is a value and whether it is critical, or None to leave it out."""
    start, end = (datetime.now(UTC) + timedelta(days=each) for each in days)
    names = [x509.Name.from_rfc4514_string(f"CN={each}") for each in (issuer, name)]
    builder = x509.CertificateBuilder(*names, key.public_key(), x509.random_serial_number(), start, end)
    for value, critical in filter(None, extensions.values()):
        builder = builder.add_extension(value, critical)
    return builder.sign(issuer_key, hashes.SHA256()).public_bytes(PEM)


class Authority:
    """A root, an intermediate and a signer. Each keyword changes how that one's certificate is made."""

    def __init__(self, folder, kind="P-256", *, root=(), middle=(), signer=()):
        self.folder, self.root, self._turn = folder, folder / "root.pem", threading.Lock()
        folder.mkdir()
        keys = [_new_key(kind) for _ in range(3)]
        issuing = {"basic": (x509.BasicConstraints(True, None), True), "usage": (key_usage("key_cert_sign"), True)}
        stamping = {
            "usage": (key_usage("digital_signature"), True),
            "purpose": (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.TIME_STAMPING]), True),
        }
        private = keys[2].private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        for name, content in {
            "root.pem": _certify("Test Root", keys[0], "Test Root", keys[0], **issuing | dict(root)),
            "chain.pem": _certify("Test CA", keys[1], "Test Root", keys[0], **issuing | dict(middle)),
            "tsa.pem": _certify("Test TSA", keys[2], "Test CA", keys[1], **stamping | dict(signer)),
            "tsa.key": private,
            "tsa.cnf": _CONFIG.encode(),
            "serial": b"01\n",
        }.items():
            (folder / name).write_bytes(content)

    def _openssl(self, command, given):
        with self._turn:
            (self.folder / "given").write_bytes(given)
            return subprocess.run(["openssl", *command.split()], cwd=self.folder, capture_output=True)

    def answer(self, asked):
        return Answer(200, self._openssl("ts -reply -config tsa.cnf -queryfile given", asked.body).stdout)

    def stamp(self, message):
        query = QUERY_START + sha256(message).digest() + QUERY_NONCE + b"\1" * 8 + QUERY_END
        return self._openssl("ts -reply -config tsa.cnf -queryfile given", query).stdout

    def stamp_freely(self, message, moment, options=""):
        """With `openssl cms`, which signs any time under any certificate. `openssl ts` does neither."""
        imprint = QUERY_START[5:] + sha256(message).digest()
        stated = der(0x18, datetime.fromtimestamp(moment, UTC).strftime("%Y%m%d%H%M%SZ").encode())
        info = der(0x30, b"\2\1\1", b"\6\3\x2a\3\4", imprint, b"\2\1\7", stated)
        command = "cms -sign -binary -nodetach -cades -nosmimecap -econtent_type 1.2.840.113549.1.9.16.1.4 -in given"
        done = self._openssl(
            f"{command} -signer tsa.pem -inkey tsa.key -certfile chain.pem -outform DER {options}", info
        )
        assert done.returncode == 0, done.stderr
        return der(0x30, b"\x30\3\2\1\0", done.stdout)

    def openssl_accepts(self, token, message, moment):
        command = f"ts -verify -in given -CAfile root.pem -digest {sha256(message).hexdigest()} -attime {int(moment)}"
        return self._openssl(command, token).returncode == 0
