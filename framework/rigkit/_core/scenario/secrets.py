"""Expands `${VARIABLE}`, and keeps passwords and network addresses out of what rigkit writes."""

import os
import re
from collections.abc import Iterable
from urllib.parse import quote

from rigkit._core.contract.errors import InputError
from rigkit._core.scenario.nested_data import KeyPath, map_leaves

HIDDEN = "<hidden>"
MIN_UNIQUE_LENGTH = 8
"""A password of at least this many characters is assumed not to occur in a sample by coincidence."""

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_URL_PASSWORD = re.compile(
    r"://[^/:@\s]*:(?P<login>\S+)@|://.*?\b(?:pwd?|pass|passw\w*|token|secret)=(?P<query>[^&\s]+)", re.IGNORECASE
)
_SCHEMELESS_LOGIN = re.compile(r":.+@")
_CREDENTIAL_NAME = re.compile(
    r"passw|passphrase|passcode|secret|credential|apikey|_pwd|(^|_)(token|key|pass|pw|auth|authorization|cookie)$",
    re.IGNORECASE,
)
_ADDRESS_NAME = re.compile(
    r"(^|_)(host|hostname|ip|address|addr|server|url|uri|endpoint|user|username|login)($|_)", re.IGNORECASE
)


def find_url_password(text: str) -> str:
    """Return the password in the URL that `text` holds, or "" if it has none or takes it from a variable."""
    match = _URL_PASSWORD.search(text)
    password = "" if match is None else match["login"] or match["query"]
    return "" if find_variables(password) else password


def may_hold_password(text: str) -> bool:
    """Return whether an error message must not quote `text`, because it resembles a URL with a login."""
    return bool(_URL_PASSWORD.search(text) or _SCHEMELESS_LOGIN.search(text))


def truncate_option(text: str) -> str:
    """Return the dotted name that begins a malformed NAME=VALUE option. What follows may be a password."""
    names = re.split(r"[^\w.-]", text.strip())[0].split(".")
    for index, name in enumerate(names):
        if is_credential_name(word := name.partition("-")[0]):
            return ".".join([*names[:index], word])
    return ".".join(names)


def find_variables(value: object) -> list[str]:
    """Return the names of the variables that `value`, or any string in it, refers to."""
    return [name for escape, name in _VARIABLE.findall(str(value)) if not escape]


def expand_variables(text: str) -> str:
    """Return `text` with each `${NAME}` replaced from the environment, and `$${NAME}` by the literal `${NAME}`.

    Raises InputError if a variable is not set.
    """

    def get_replacement(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in os.environ:
            raise InputError(f"The environment variable {match[2]} is not set.")
        return os.environ[match[2]]

    return _VARIABLE.sub(get_replacement, text)


def escape_variables(text: str) -> str:
    """Return the string that `expand_variables` turns into `text`."""
    return _VARIABLE.sub(lambda match: f"${match[0]}", text)


def is_credential_name(name: str) -> bool:
    """Return whether a setting or variable called `name` is likely to hold a password or token."""
    return bool(_CREDENTIAL_NAME.search(name))


def is_address_name(name: str) -> bool:
    """Return whether a setting or variable called `name` is likely to hold a network address or user name."""
    return bool(_ADDRESS_NAME.search(name))


class Secrets:
    """The private values of one scenario, and the masks that replace them in messages."""

    def __init__(self) -> None:
        self.variables: set[str] = set()
        """The variables whose values are never stored."""
        self._masks: dict[str, str] = {}
        self.unique_passwords: set[str] = set()
        """The spellings of each password that is at least MIN_UNIQUE_LENGTH long."""

    def add_variables(self, names: Iterable[str], *, is_password: bool) -> None:
        """Mask the value of each variable as `${NAME}`."""
        for name in names:
            self.variables.add(name)
            self.add_value(os.environ[name], f"${{{name}}}", is_password=is_password)

    def add_value(self, value: str, mask: str = HIDDEN, *, is_password: bool = True) -> None:
        """Mask `value`, also where it is percent-encoded or escaped. An empty `value` is ignored."""
        spellings = {value, quote(value, safe=""), repr(value)[1:-1]} if value else set()
        for spelling in spellings:
            self._masks.setdefault(spelling, mask)
        if is_password and len(value) >= MIN_UNIQUE_LENGTH:
            self.unique_passwords |= spellings

    def contains_password(self, sample: object) -> bool:
        """Return whether a text or data sample holds one of `unique_passwords`."""
        text = str(sample)
        return any(password in text for password in self.unique_passwords)

    def redact[Value](self, value: Value) -> Value:
        """Return `value` with the private values masked in every string that it holds. Never pass it a sample."""
        if not self._masks:
            return value
        # A very short secret is masked only as a whole word, since it would otherwise match inside most messages.
        pattern = "|".join(
            re.escape(secret) if len(secret) > 3 else rf"(?<!\w){re.escape(secret)}(?!\w)"
            for secret in sorted(self._masks, key=len, reverse=True)
        )

        def redact_leaf(leaf: object, path: KeyPath) -> object:
            return re.sub(pattern, lambda match: self._masks[match[0]], leaf) if isinstance(leaf, str) else leaf

        redacted: Value = map_leaves(value, redact_leaf)
        return redacted
