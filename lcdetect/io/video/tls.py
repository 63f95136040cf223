"""The certificates that a stream's server is verified against."""

import re
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lcdetect.core.errors import DataError
from lcdetect.core.files import PathLike

_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_HASHED_NAME_PATTERN = "[0-9a-f]" * 8 + ".[0-9]*"  # the only files that OpenSSL reads in a certificate directory


class CertificateError(DataError):
    """A server's TLS certificate failed verification."""

    @classmethod
    def from_reason(cls, name: str, reason: str) -> "CertificateError":
        """Build the error for the stream `name`, from the TLS library's `reason`."""
        return cls(
            f"{name}: the server's TLS certificate is rejected ({reason.strip().rstrip('.')}). "
            "It must name the URL's host, and be trusted by the system or by --ca-file FILE"
        )


def load_trusted_certificates(ca_file: PathLike | None) -> str:
    """Return the trusted certificates as PEM text.

    Parameters
    ----------
    ca_file : path or None
        A PEM or DER file that replaces the system's trust store. With None, the store is the one that Python's `ssl`
        module finds, which honors SSL_CERT_FILE and SSL_CERT_DIR.

    Raises
    ------
    DataError
        If `ca_file` cannot be read, or holds no valid certificate.
    """
    if ca_file is None:
        return _load_system_certificates()
    try:
        content = Path(ca_file).read_bytes()
        certificates = _extract_certificates(content) or ssl.DER_cert_to_PEM_cert(content)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificates)
    except ssl.SSLError:
        raise DataError(f"--ca-file {ca_file}: not a certificate in PEM or DER format") from None
    except OSError as error:
        raise DataError(f"--ca-file {ca_file}: {error.strerror}") from None
    return certificates


def _load_system_certificates() -> str:
    """Return the certificates of the system's trust store as PEM text.

    `SSLContext.get_ca_certs` is not enough: it omits the certificate directory, and non-CA certificates.
    """
    paths = ssl.get_default_verify_paths()
    files = [Path(paths.cafile)] if paths.cafile else []
    files += Path(paths.capath).glob(_HASHED_NAME_PATTERN) if paths.capath else []
    contents = []
    for file in files:
        with suppress(OSError):  # OpenSSL skips dangling links too.
            contents.append(file.read_bytes())
    if hasattr(ssl, "enum_certificates"):  # Windows keeps its store in the registry.
        contents += [ssl.DER_cert_to_PEM_cert(der).encode() for der in ssl.create_default_context().get_ca_certs(True)]
    return _extract_certificates(b"".join(contents))


def _extract_certificates(content: bytes) -> str:
    """Return the distinct PEM certificates in `content`, without private keys and other text."""
    return "".join(f"{block.decode()}\n" for block in dict.fromkeys(_PEM_CERTIFICATE.findall(content)))


def create_ssl_context(certificates: str) -> ssl.SSLContext:
    """Return a client context that checks host names, and trusts only the PEM text `certificates`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As in FFmpeg, a trusted certificate need not be a root.
    if certificates:
        context.load_verify_locations(cadata=certificates)
    return context


@contextmanager
def write_ca_bundle(certificates: str) -> Iterator[str]:
    """Yield the path of a temporary file with the PEM text `certificates`, for FFmpeg's option `ca_file`."""
    with tempfile.TemporaryDirectory(prefix="lcdetect-", ignore_cleanup_errors=True) as directory:
        path = Path(directory, "ca-bundle.pem")
        path.write_text(certificates, "ascii")
        yield str(path)
