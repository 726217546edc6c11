"""What the command needs for `--download`, where it runs inside Python."""

import hashlib
import os
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator

# Large enough to cost nothing, and small enough for the progress bar to move.
_PIECE_BYTES = 1 << 16


def pieces(address: str, patience: int) -> Iterator[tuple[bytes, int]]:
    """Each piece of a file, with the file's size or 0."""
    # OpenSSL itself reads SSL_CERT_FILE and SSL_CERT_DIR.
    context = ssl.create_default_context(cafile=os.environ.get("CURL_CA_BUNDLE") or None)
    request = urllib.request.Request(address, headers={"User-Agent": "transom"})
    try:
        response = urllib.request.urlopen(request, timeout=patience, context=context)
    except urllib.error.HTTPError:
        raise
    except urllib.error.URLError as error:
        raise OSError(str(error.reason)) from error
    with response:
        total = response.length or 0
        while piece := response.read(_PIECE_BYTES):
            yield piece, total
        if response.length:
            raise OSError(f"the connection was closed with {response.length} bytes remaining")


def md5_of(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
