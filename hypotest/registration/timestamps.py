"""Request RFC 3161 timestamps, and verify them offline.

A timestamp authority signs the hash of a plan's version together with the current time, which proves that the version
existed by then. A plan may also derive its seeds from the signature, so that the author cannot choose them.
"""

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

from hypotest.files import read_limited
from hypotest.plan.timestamp_seeds import derive_first_seed, has_placeholder_seeds
from hypotest.registration.entries import TimestampEntry
from hypotest.registration.lock import Lock
from hypotest.spec.errors import InputError, RunError

TIMEOUT_SECONDS = 30
MAX_REPLY_BYTES = 1_000_000
MAX_CERTIFICATE_FILE_BYTES = 10_000_000
AUTHORITY_ROOTS = Path(__file__).with_name("authority_roots.pem")
"""Root certificates of well-known authorities.

certifi follows the browsers' lists, which drop old roots. These copies keep existing timestamps verifiable after that.
"""
_HASH_ALGORITHMS = {kind.name: kind for kind in (hashes.SHA256, hashes.SHA384, hashes.SHA512)}
_PARSE_ERRORS = ValueError, TypeError, LookupError, StopIteration, UnsupportedAlgorithm


class TimestampReplyError(ValueError):
    """An authority's reply cannot be used. The message is a clause that callers embed in a sentence."""


class TimestampReply:
    """A parsed reply from a timestamp authority. Nothing in it can be trusted until `verify` has been called.

    Attributes:
        time: The time that the authority states, in UTC.
        nonce: The random number of the request that the reply answers.
    """

    def __init__(self, content: bytes) -> None:
        try:
            self._response = client.decode_timestamp_response(_with_sorted_certificates(content))
            if self._response.status:  # The status 0 means that the request was granted.
                reason = " ".join(self._response.status_string)[:200] or "no reason given"
                raise TimestampReplyError(
                    f"it is a refusal of the request ({''.join(filter(str.isprintable, reason))})"
                )
            self._signed_data = tsp.TimeStampResp.load(content)["time_stamp_token"]["content"]
            (self._signer,) = self._signed_data["signer_infos"]
            self._certificate = self._find_signer_certificate()
            self._key = self._certificate.public_key()
            self.time = self._response.tst_info.gen_time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            self.nonce = self._response.tst_info.nonce
        except TimestampReplyError:
            raise
        except _PARSE_ERRORS:
            raise TimestampReplyError(
                "it is not an RFC 3161 timestamp that includes its signer's certificate"
            ) from None

    @classmethod
    def from_entry(cls, stamp: TimestampEntry) -> "TimestampReply":
        return cls(bytes.fromhex(stamp.reply))

    @property
    def authority(self) -> str:
        """The authority's name according to its certificate. Anyone can make a certificate with any name."""
        subject = self._certificate.subject
        names = (subject.get_attributes_for_oid(oid) for oid in (x509.OID_COMMON_NAME, x509.OID_ORGANIZATION_NAME))
        name = ", ".join(dict.fromkeys(str(attributes[0].value) for attributes in names if attributes))
        return "".join(filter(str.isprintable, name))[:120] or "an unnamed authority"

    @property
    def first_seed(self) -> int:
        """The study's first seed, derived from the signature, for a plan that takes its seeds from a timestamp.

        Anyone can change a reply's unsigned parts without invalidating it. An ECDSA signature, which is a pair of
        integers `(r, s)`, also stays valid if `s` is replaced by `-s` modulo the curve's order. The seed depends on
        neither the unsigned parts nor `s`, so an author cannot use these changes to get different seeds.
        """
        signature = self._signer["signature"].native
        if isinstance(self._key, ec.EllipticCurvePublicKey):
            r, _ = utils.decode_dss_signature(signature)
            return derive_first_seed(r)
        return derive_first_seed(int.from_bytes(signature))

    def verify(self, message: bytes, roots: Sequence[x509.Certificate]) -> bool:
        """Verify that the reply signs a message.

        Args:
            message: The bytes that were timestamped.
            roots: The trusted root certificates.

        Returns:
            Whether the signer's certificate chains to one of the roots, as of the time of the timestamp.

        Raises:
            TimestampReplyError: If the reply is for another message, or its signature is invalid.
        """
        if self._response.tst_info.message_imprint.message != hashlib.sha256(message).digest():
            raise TimestampReplyError("it signs another hash, not that of the plan")
        with suppress(client.VerificationError):
            return client.VerifierBuilder(roots=list(roots)).build().verify_message(self._response, message)
        # The library's check failed. If the signature alone is valid, the authority is merely not a trusted one.
        try:
            self._check_signature()
        except (InvalidSignature, *_PARSE_ERRORS):
            raise TimestampReplyError(
                "its signature is invalid, or uses an algorithm other than RSA (PKCS #1) or ECDSA with SHA-2"
            ) from None
        return False

    def _find_signer_certificate(self) -> x509.Certificate:
        signer_id = self._signer["sid"].chosen["issuer"], self._signer["sid"].chosen["serial_number"].native
        certificates = (choice.chosen for choice in self._signed_data["certificates"] if choice.name == "certificate")
        certificate = next(
            certificate for certificate in certificates if (certificate.issuer, certificate.serial_number) == signer_id
        )
        return x509.load_der_x509_certificate(certificate.dump())

    def _check_signature(self) -> None:
        """Verify the signature alone, following RFC 5652, section 5.4.

        rfc3161-client can check a signature only together with its chain to a trusted root.
        """
        algorithm = _HASH_ALGORITHMS[self._signer["digest_algorithm"]["algorithm"].native]()
        attributes: cms.CMSAttributes = self._signer["signed_attrs"]
        stated_digest: Any = next(
            attribute["values"][0].native for attribute in attributes if attribute["type"].native == "message_digest"
        )
        signed_content = bytes(self._signed_data["encap_content_info"]["content"])
        if stated_digest != hashlib.new(algorithm.name, signed_content).digest():
            raise InvalidSignature
        signature, signed_bytes = self._signer["signature"].native, attributes.untag().dump()
        if isinstance(self._key, rsa.RSAPublicKey):
            self._key.verify(signature, signed_bytes, padding.PKCS1v15(), algorithm)
        elif isinstance(self._key, ec.EllipticCurvePublicKey):
            self._key.verify(signature, signed_bytes, ec.ECDSA(algorithm))
        else:
            raise InvalidSignature


def _with_sorted_certificates(content: bytes) -> bytes:
    """Return the reply with its certificates sorted, as strict DER requires.

    DigiCert and Sectigo do not sort them. The set of certificates is not signed, so sorting keeps the reply valid.
    """
    with suppress(*_PARSE_ERRORS):  # A refusal has no certificates, and a malformed reply is refused by the caller.
        certificates = tsp.TimeStampResp.load(content)["time_stamp_token"]["content"]["certificates"]
        encoded = [certificate.dump() for certificate in certificates]
        return content.replace(b"".join(encoded), b"".join(sorted(encoded)))
    return content


def load_trusted_roots(files: Sequence[Path] = ()) -> list[x509.Certificate]:
    """Return certifi's roots, those of the well-known timestamp authorities, and those in the files."""
    remedy = "Give --trust the timestamp authority's root certificate, in PEM or DER format."
    roots = []
    for file in (Path(certifi.where()), AUTHORITY_ROOTS, *files):
        try:
            content = read_limited(file, MAX_CERTIFICATE_FILE_BYTES, "certificates", remedy)
            with warnings.catch_warnings(action="ignore"):  # Some of certifi's roots have the serial number 0.
                pem_content = content if pem.detect(content) else pem.armor("CERTIFICATE", content)
                roots += x509.load_pem_x509_certificates(pem_content)
        except OSError as error:
            raise InputError(
                f"this file cannot be read: {error.strerror}.", remedy, code="file_unreadable", file=file
            ) from None
        except ValueError:
            raise InputError(
                "this file does not contain a certificate.", remedy, code="no_certificate_in_file", file=file
            ) from None
    return roots


def validate_authority_url(url: str) -> None:
    """Raise an `InputError` unless the URL is an HTTP or HTTPS address."""
    with suppress(ValueError):
        if urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname:
            return
    raise InputError(
        f'"{url}" is not a valid URL for a timestamp authority.',
        "Give --timestamp a URL that starts with http:// or https://.",
        code="invalid_authority_url",
    )


def fetch_timestamp(url: str, lock: Lock) -> TimestampEntry:
    """Have an authority timestamp the lock's latest version.

    The request contains only the version's hash, and a random nonce that prevents replay attacks.

    Args:
        url: The authority's address.
        lock: The lock.

    Returns:
        The entry to append to the lock.

    Raises:
        RunError: If the authority does not answer, or its reply is invalid.
    """
    import requests

    version = lock.versions[-1]
    message = lock.entry_bytes(version)
    request = client.TimestampRequestBuilder().data(message).hash_algorithm(client.HashAlgorithm.SHA256).build()
    headers = {"Content-Type": "application/timestamp-query", "User-Agent": "hypotest"}
    try:
        with requests.post(
            url, request.as_bytes(), headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as response:
            if response.status_code != 200:
                raise TimestampReplyError(f"it has the HTTP status {response.status_code}")
            content = b""
            for chunk in response.iter_content(2**14):
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    raise TimestampReplyError(f"it is longer than {MAX_REPLY_BYTES:,} bytes")
        reply = TimestampReply(content)
        reply.verify(message, load_trusted_roots())
        if reply.nonce != request.nonce:
            raise TimestampReplyError("it answers another request, because its nonce is not the one that was sent")
    except requests.RequestException as error:
        problem = "could not be reached, or its reply was cut off"
        if isinstance(error, requests.Timeout):
            problem = f"did not answer within {TIMEOUT_SECONDS} seconds"
        raise _authority_error(url, f"{problem} ({type(error).__name__})", code="authority_unreachable") from None
    except TimestampReplyError as error:
        raise _authority_error(
            url, f"gave a reply that cannot be used: {error}", code="invalid_timestamp_reply"
        ) from None
    # A plan that takes its seeds from a timestamp holds placeholders for them until it is first timestamped.
    seed = reply.first_seed if has_placeholder_seeds(version.plan) else None
    return TimestampEntry(version=version.hash, reply=content.hex(), first_seed=seed)


def _authority_error(url: str, problem: str, *, code: str) -> RunError:
    remedy = "The lock was not changed. Check the URL and try again, or use another authority."
    return RunError(f"The timestamp authority at {urlsplit(url).hostname} {problem}.\n{remedy}", code=code)


def verify_timestamp(stamp: TimestampEntry, lock: Lock, roots: Sequence[x509.Certificate]) -> bool:
    """Verify that a timestamp signs its version, and that the seeds in its entry follow from the signature.

    Args:
        stamp: The timestamp's entry.
        lock: The lock that holds the entry.
        roots: The trusted root certificates.

    Returns:
        Whether the signer's certificate chains to one of the roots.

    Raises:
        TimestampReplyError: If either check fails.
    """
    reply = TimestampReply.from_entry(stamp)
    is_trusted = reply.verify(lock.entry_bytes(lock.version_of(stamp)), roots)
    expected_seed = reply.first_seed
    if stamp.first_seed is not None and stamp.first_seed != expected_seed:
        raise TimestampReplyError(
            f"its signature gives {expected_seed} as the first seed, but the lock has {stamp.first_seed}"
        )
    return is_trusted
