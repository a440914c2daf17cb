"""A throwaway authority that one confined program trusts, and nothing else ever does.

Its key never leaves this process. It signs any name that the program asks for, so that a request to
an unlisted host can be read, refused with a reason, and shown to the operator.
"""

import re
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from ..descriptors import memory_file

MAX_UNLISTED = 32  # names outside the rules that get a certificate; each costs a signature

_NAME = re.compile(r"(?=.{1,253}$)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_ISSUER = x509.Name.from_rfc4514_string("CN=hermes-gensyn-delphi broker")
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


def host_name(sni: str | None) -> str | None:
    name = (sni or "").lower().removesuffix(".")
    return name if _NAME.fullmatch(name) else None


class Authority:
    """Issues a certificate for each host that a program dials. Not thread-safe."""

    def __init__(self, listed: frozenset[str]) -> None:
        self._listed = listed
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._leaf_key = ec.generate_private_key(ec.SECP256R1())
        self._contexts: dict[str, ssl.SSLContext] = {}
        self.certificate = (
            self._draft(_ISSUER, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), True)
            .add_extension(_SIGNS_CERTIFICATES, True)
            .sign(self._key, SHA256())
            .public_bytes(Encoding.PEM)
        )

    def context(self, host: str) -> ssl.SSLContext | None:
        """What serves this name, or None once the program has tried too many unlisted ones."""
        if host not in self._contexts:
            unlisted = len(self._contexts.keys() - self._listed)
            if host not in self._listed and unlisted >= MAX_UNLISTED:
                return None
            self._contexts[host] = self._serving(host)
        return self._contexts[host]

    def _serving(self, host: str) -> ssl.SSLContext:
        leaf = (
            self._draft(x509.Name.from_rfc4514_string("O=bridge"), self._leaf_key)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
            .sign(self._key, SHA256())
        )
        key = self._leaf_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        context = server_context()
        # The ssl module loads a key only from a file, so it gets one that is on no disk.
        with memory_file(leaf.public_bytes(Encoding.PEM) + key) as descriptor:
            context.load_cert_chain(f"/dev/fd/{descriptor}")
        return context

    def _draft(self, name: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder()
            .subject_name(name)
            .issuer_name(_ISSUER)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=365))
            # Python 3.13 accepts no chain without these two.
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(signer, False)
        )


def server_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    # A resumed session could name one host and carry on with another's.
    context.options |= ssl.OP_NO_TICKET | ssl.OP_NO_RENEGOTIATION
    context.num_tickets = 0
    return context
