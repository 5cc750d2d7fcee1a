"""The secret of a results folder, `records.key`, which keeps patients out of its database.

With the key, the database recognises a returning patient and finds the inputs again. Without it, no guess of an
identifier, a name or a date can be checked against the database.
"""

import hmac
import json
import os
import secrets
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from mce_monai.errors import InputError
from mce_monai.io.files import replacing

_KEY_BYTES, _NONCE_BYTES = 32, 12
_MOST_SHIFT_DAYS = 300_000


class RecordsKey:
    """Hashes what need only be compared, seals what must be read again, and shifts dates."""

    def __init__(self, secret: bytes | None = None) -> None:
        self._secret = secret or secrets.token_bytes(_KEY_BYTES)
        self._cipher = AESGCM(self._derived(b"sealing"))
        self._shift_days = 1 + int.from_bytes(self._derived(b"calendar")) % _MOST_SHIFT_DAYS
        self.name = self._derived(b"name").hex()[:12]
        """Tells this key from others, and reveals nothing of it."""

    @classmethod
    def read(cls, path: Path) -> "RecordsKey":
        """Read a key that `write` has written."""
        with suppress(ValueError):
            if len(secret := bytes.fromhex(path.read_text(encoding="utf-8-sig"))) == _KEY_BYTES:
                return cls(secret)
        raise InputError(f"{path} is damaged; restore it from a copy, or delete it and run the last command again")

    def write(self, path: Path) -> None:
        """Write the key, and wait until it is on the disk."""
        with replacing(path) as partial, partial.open("w", encoding="ascii") as file:
            file.write(self._secret.hex() + "\n")
            file.flush()
            os.fsync(file.fileno())

    def hashed(self, value: bytes | str) -> str:
        """Give a hash that only this key's holder can repeat. An empty value stays empty."""
        return self._derived(b"hash " + os.fsencode(value)).hex()[:24] if value else ""

    def shifted(self, day: date) -> int:
        """Give a day as a number from which only the days between two dates can be told."""
        return day.toordinal() + self._shift_days

    def sealed(self, content: bytes) -> bytes:
        """Encrypt some bytes."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, content, None)

    def unsealed(self, sealed: bytes) -> bytes | None:
        """Give what `sealed` was given, or None if that was done with another key."""
        with suppress(InvalidTag):
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        return None

    def sealed_json(self, value: Any) -> bytes:
        """Encrypt a value of JSON's types."""
        return self.sealed(json.dumps(value).encode())

    def unsealed_json(self, sealed: bytes | None, default: Any) -> Any:
        """Give what `sealed_json` was given, or `default` if there is nothing that this key can read."""
        content = None if sealed is None else self.unsealed(sealed)
        return default if content is None else json.loads(content)

    def _derived(self, purpose: bytes) -> bytes:
        return hmac.digest(self._secret, purpose, "sha256")
