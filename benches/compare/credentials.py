"""The API keys and RS256 tokens that the rows with authentication use."""

import base64
import json
import tempfile
from functools import cache
from pathlib import Path

from processes import find_program, run

API_KEYS = 1_000_000
TOKEN_USERS = 300
ISSUER = "https://id.example.com"
AUDIENCE = "shop"


def write_key_file(directory: Path, key_format: str) -> None:
    with (directory / "keys.csv").open("w") as file:
        file.write("key,consumer,tier\n")
        file.writelines(f"{key_format % number},consumer-{number},free\n" for number in range(API_KEYS))


def write_public_key(directory: Path) -> None:
    run([find_program("openssl"), "pkey", "-in", _private_key(), "-pubout", "-out", str(directory / "issuer.pem")])


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def unsigned_token(algorithm: str, claims: dict[str, object]) -> str:
    return ".".join(base64url(json.dumps(part).encode()) for part in ({"alg": algorithm, "typ": "JWT"}, claims))


@cache
def rs256_token(user: int) -> str:
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": f"user-{user}", "exp": 2**32, "scope": "openid orders.read"}
    text, signature = Path(_folder().name, "text"), Path(_folder().name, "signature")
    text.write_text(unsigned_token("RS256", claims))
    run([find_program("openssl"), "dgst", "-sha256", "-sign", _private_key(), "-out", str(signature), str(text)])
    return f"{text.read_text()}.{base64url(signature.read_bytes())}"


@cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@cache
def _private_key() -> str:
    path = f"{_folder().name}/issuer.key"
    run([find_program("openssl"), "genpkey", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:2048", "-out", path])
    return path
