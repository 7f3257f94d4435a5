"""RFC 3161 timestamps: asking an authority to sign a version's hash, and checking its reply offline."""

import hashlib
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import certifi
import rfc3161_client as client
from asn1crypto import cms, pem, tsp
from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils

from hypotest.files import read_at_most
from hypotest.plan.stamped_seeds import awaits_stamp, first_seed
from hypotest.registration.entries import Stamp
from hypotest.registration.lock import Lock
from hypotest.spec.errors import InputError, RunError

TIMEOUT = 30
MOST_BYTES = 1_000_000
AUTHORITY_ROOTS = Path(__file__).with_name("authority_roots.pem")
"""Browsers will drop these roots within years, and certifi with them, but the stamps under them must stay trusted."""
_DIGESTS = {kind.name: kind for kind in (hashes.SHA256, hashes.SHA384, hashes.SHA512)}
_MALFORMED = ValueError, TypeError, LookupError, StopIteration, UnsupportedAlgorithm


class ReplyError(ValueError):
    """The message says what is wrong with a reply, as a clause."""


class Reply:
    """What an authority's reply states. Only `check` tells whether that is signed."""

    def __init__(self, content: bytes) -> None:
        try:
            self._response = client.decode_timestamp_response(_with_sorted_certificates(content))
            if self._response.status:
                told = " ".join(self._response.status_string)[:200] or "no reason given"
                raise ReplyError(f"it is a refusal ({''.join(filter(str.isprintable, told))})")
            self._signed = tsp.TimeStampResp.load(content)["time_stamp_token"]["content"]
            (self._signer,) = self._signed["signer_infos"]
            self._certificate = self._signers_certificate()
            self._key = self._certificate.public_key()
            self.time = self._response.tst_info.gen_time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            self.nonce = self._response.tst_info.nonce
        except ReplyError:
            raise
        except _MALFORMED:
            raise ReplyError("it is no RFC 3161 timestamp with its signer's certificate") from None

    @classmethod
    def of(cls, stamp: Stamp) -> "Reply":
        return cls(bytes.fromhex(stamp.reply))

    @property
    def authority(self) -> str:
        """The name that its certificate gives it. Anyone can make a certificate with any name."""
        subject = self._certificate.subject
        names = (subject.get_attributes_for_oid(oid) for oid in (x509.OID_COMMON_NAME, x509.OID_ORGANIZATION_NAME))
        name = ", ".join(dict.fromkeys(str(found[0].value) for found in names if found))
        return "".join(filter(str.isprintable, name))[:120] or "an authority without a name"

    @property
    def first_seed(self) -> int:
        """Anyone can change a reply's unsigned parts, or negate the s of an ECDSA signature. Neither moves the seed."""
        signature = self._signer["signature"].native
        if isinstance(self._key, ec.EllipticCurvePublicKey):
            return first_seed(utils.decode_dss_signature(signature)[0])
        return first_seed(int.from_bytes(signature))

    def check(self, message: bytes, roots: Sequence[x509.Certificate]) -> bool:
        """Raise unless it signs this message. Returns whether one of the roots vouched for the signer at its time."""
        if self._response.tst_info.message_imprint.message != hashlib.sha256(message).digest():
            raise ReplyError("it is for another hash")
        with suppress(client.VerificationError):
            return client.VerifierBuilder(roots=list(roots)).build().verify_message(self._response, message)
        try:
            self._check_signature()
        except (InvalidSignature, *_MALFORMED):
            raise ReplyError("its signature is wrong, or is neither RSA's (PKCS #1) nor ECDSA's with SHA-2") from None
        return False

    def _signers_certificate(self) -> x509.Certificate:
        wanted = self._signer["sid"].chosen["issuer"], self._signer["sid"].chosen["serial_number"].native
        known = (choice.chosen for choice in self._signed["certificates"] if choice.name == "certificate")
        own = next(own for own in known if (own.issuer, own.serial_number) == wanted)
        return x509.load_der_x509_certificate(own.dump())

    def _check_signature(self) -> None:
        """rfc3161-client checks a signature only together with its chain to a root. This is RFC 5652, section 5.4."""
        digest = _DIGESTS[self._signer["digest_algorithm"]["algorithm"].native]()
        attributes: cms.CMSAttributes = self._signer["signed_attrs"]
        stated: Any = next(own["values"][0].native for own in attributes if own["type"].native == "message_digest")
        if stated != hashlib.new(digest.name, bytes(self._signed["encap_content_info"]["content"])).digest():
            raise InvalidSignature
        signature, signed = self._signer["signature"].native, attributes.untag().dump()
        if isinstance(self._key, rsa.RSAPublicKey):
            self._key.verify(signature, signed, padding.PKCS1v15(), digest)
        elif isinstance(self._key, ec.EllipticCurvePublicKey):
            self._key.verify(signature, signed, ec.ECDSA(digest))
        else:
            raise InvalidSignature


def _with_sorted_certificates(content: bytes) -> bytes:
    """Return a reply in strict DER. DigiCert and Sectigo do not sort their set of certificates, which is not signed."""
    with suppress(*_MALFORMED):  # A refusal has no certificates, and a malformed reply is refused by the caller.
        certificates = tsp.TimeStampResp.load(content)["time_stamp_token"]["content"]["certificates"]
        encoded = [certificate.dump() for certificate in certificates]
        return content.replace(b"".join(encoded), b"".join(sorted(encoded)))
    return content


def trusted_roots(files: Sequence[Path] = ()) -> list[x509.Certificate]:
    """Return certifi's roots, those of the well-known timestamp authorities, and those in the files."""
    remedy = "Give the authority's root certificate, as PEM or DER."
    roots = []
    for file in (Path(certifi.where()), AUTHORITY_ROOTS, *files):
        try:
            content = read_at_most(file, 10 * MOST_BYTES, "certificates", remedy)
            with warnings.catch_warnings(action="ignore"):  # some of certifi's have the serial number 0
                text = content if pem.detect(content) else pem.armor("CERTIFICATE", content)
                roots += x509.load_pem_x509_certificates(text)
        except OSError as error:
            raise InputError(f"this file cannot be read: {error.strerror}.", remedy, file=file) from None
        except ValueError:
            raise InputError("this file holds no certificate.", remedy, file=file) from None
    return roots


def require_address(url: str) -> None:
    with suppress(ValueError):
        if urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname:
            return
    raise InputError(f'"{url}" is no address of an authority.', "Give --timestamp a URL with http:// or https://.")


def stamp_from(url: str, lock: Lock) -> Stamp:
    """Have the lock's latest version stamped. The request holds its hash, and a random number against replays."""
    import requests

    version = lock.versions[-1]
    message = lock.hashed(version)
    request = client.TimestampRequestBuilder().data(message).hash_algorithm(client.HashAlgorithm.SHA256).build()
    headers = {"Content-Type": "application/timestamp-query", "User-Agent": "hypotest"}
    try:
        with requests.post(
            url, request.as_bytes(), headers=headers, timeout=TIMEOUT, allow_redirects=False, stream=True
        ) as response:
            if response.status_code != 200:
                raise ReplyError(f"it has the HTTP status {response.status_code}")
            content = b""
            for chunk in response.iter_content(2**14):
                if len(content := content + chunk) > MOST_BYTES:
                    raise ReplyError("it is far too long")
        reply = Reply(content)
        reply.check(message, trusted_roots())
        if reply.nonce != request.nonce:
            raise ReplyError("it answers another request")
    except requests.RequestException as error:
        problem = f"did not answer in {TIMEOUT} s" if isinstance(error, requests.Timeout) else "gave no whole reply"
        raise _failure(url, f"{problem} ({type(error).__name__})") from None
    except ReplyError as error:
        raise _failure(url, f"gave a reply that cannot be used: {error}") from None
    seed = reply.first_seed if awaits_stamp(version.plan) else None
    return Stamp(version=version.hash, reply=content.hex(), first_seed=seed)


def _failure(url: str, problem: str) -> RunError:
    remedy = "The lock is as it was. Check the address and try again, or use another authority."
    return RunError(f"The timestamp authority at {urlsplit(url).hostname} {problem}.\n{remedy}")


def checked(stamp: Stamp, lock: Lock, roots: Sequence[x509.Certificate]) -> bool:
    """Raise unless the stamp signs its version, and gives the seeds that it states. Returns whether it is trusted."""
    reply = Reply.of(stamp)
    is_trusted = reply.check(lock.hashed(lock.version_of(stamp)), roots)
    if stamp.first_seed not in (None, reply.first_seed):
        raise ReplyError(f"its signature gives the seeds from {reply.first_seed}, not those from {stamp.first_seed}")
    return is_trusted
