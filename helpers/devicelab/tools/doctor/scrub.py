"""Take out of a message whatever would identify the person or the machine. In doubt, too much goes."""

import contextlib
import getpass
import os
import platform
import re
from pathlib import Path

from devicelab.base.files import read_table

PATTERNS = read_table(Path(__file__).with_name("scrub.toml"))
PRIVATE = "<private>"
SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|KEY|CREDENTIAL|AUTH|_IP$|USER$|HOST", re.IGNORECASE)
MIN_SECRET_CHARACTERS = 6  # a shorter value, such as "1" or "true", would match ordinary text


def scrub(text: str) -> str:
    hosts = {platform.node().partition(".")[0]}
    hosts.update(host for pattern in PATTERNS["named_hosts"] for host in re.findall(pattern, text, re.IGNORECASE))
    for replacement in PATTERNS["replacements"].values():
        text = re.sub(replacement["pattern"], replacement["with"], text)
    text = re.sub(PATTERNS["four_numbers"], _version_or_address, text)
    names = [rf"(?i:{re.escape(host)})(?:\.[\w-]+)*" for host in hosts if host and not host.isdecimal()]
    names += [re.escape(word) for word in _private_words() if word]
    for name in sorted(names, key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){name}(?![A-Za-z0-9])", PRIVATE, text)
    return mask_keys(text)


def mask_keys(text: str) -> str:
    """Without what is shaped like an API key or a token."""
    return re.sub(PATTERNS["key"], PRIVATE, text)


def _version_or_address(match: re.Match[str]) -> str:
    is_version = match["cue"] and match["port"] is None
    return match[0] if is_version else f"{match['cue'] or ''}<address>"


def _private_words() -> set[str]:
    secrets = [value for name, value in os.environ.items() if SECRET_NAME.search(name)]
    words = {value for value in secrets if len(value) >= MIN_SECRET_CHARACTERS}
    words.add(os.path.basename(os.path.expanduser("~")))
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        words.add(getpass.getuser())
    return words
