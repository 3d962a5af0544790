"""Hide what may be secret in a line of source code, since a report is made to be shared. In doubt, too much goes."""

import re

from devicelab.tools.doctor.scrub import PRIVATE, mask_keys, scrub

# A string that the line does not close runs to its end.
STRING_OR_COMMENT = re.compile(r"""(?P<quote>"{3}|'{3}|["'])(?P<text>(?:\\.|.)*?)(?:(?P=quote)|$)|\s*#.*""")
# A password can have any shape, so we list what may stay: "cuda:0", "train.csv", "Loading data", "{loss:.3f}".
PLAIN_TEXT = re.compile(r"(?:[A-Z]?[a-z]{1,12}(?![A-Za-z\d])|[ _./,=%*-]|:\d?|\\[nt]|\{[a-z_]*(?::\.\d[fe%])?\})*")
MAX_PLAIN_CHARACTERS = 32
ABOUT_SECRETS = re.compile(
    r"token(?!iz|s)|secret|pass(?:w|phr|code|\b)|pwd?\b|key(?!s)|cred|auth|log_?in|connect|\bpin\b", re.IGNORECASE
)
LONG_NUMBER = re.compile(r"\b\d{4,}\b")


def mask_code(code: str) -> str:
    """Without its comment, and with only the strings that are a few plain words, on a line that names no secret."""
    names_a_secret = ABOUT_SECRETS.search(code)

    def mask(match: re.Match[str]) -> str:
        quote, text = match["quote"], match["text"]
        if quote is None:
            return ""
        is_plain = len(text) <= MAX_PLAIN_CHARACTERS and PLAIN_TEXT.fullmatch(text) and scrub(text) == text
        return match[0] if is_plain and not names_a_secret else f"{quote}{PRIVATE}{quote}"

    masked = mask_keys(STRING_OR_COMMENT.sub(mask, code))  # the line may itself lie inside a long f-string
    return LONG_NUMBER.sub(PRIVATE, masked) if names_a_secret else masked
