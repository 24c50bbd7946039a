"""Find the passwords, tokens and signatures in URLs, so that no message shows one."""

import re

_SCHEME = re.compile(r"([A-Za-z][\w+.-]{1,30}):/+")  # pathlib leaves one slash of the two
_URL_IN_TEXT = re.compile(rf"{_SCHEME.pattern}\S+")
_PASSWORD = re.compile(r"[^/:]*:.*@", re.DOTALL)  # it may hold any character, so it ends at the last @
_USER = re.compile(r"[^/]*@")
_HOST_AND_PORT = re.compile(r"([^/@:]*@)?([\w.-]+|\[[\w:]+\]):\d{1,5}/")
_QUERY = re.compile(r"\?.*=", re.DOTALL)
_WEB_QUERY = re.compile(r"#|(?<!\?)\?(?!\?{4}-of-|$)")  # a V1 checkpoint's shards are spelled -?????-of-00002
_WEB_SCHEMES = ("http", "https")
_BUCKET_SCHEMES = ("s3", "s3a", "gs", "gcs")


def without_secret(url: str) -> str:
    """A URL, or a chain such as `zip://a::s3://b`, without passwords and queries. Text before it stays."""
    shown, rest = "", url
    while found := _SCHEME.search(rest):
        shown += rest[: found.end()]
        scheme, rest = found[1].lower(), rest[found.end() :]
        query = (_WEB_QUERY if scheme in _WEB_SCHEMES else _QUERY).search(rest)
        rest = rest[_credentials_length(scheme, rest) : query.start() if query else None]
    return shown + rest


def _credentials_length(scheme: str, rest: str) -> int:
    if scheme == "file":  # file:///C:/Users/a@b
        return 0
    has_port = scheme not in _BUCKET_SCHEMES and _HOST_AND_PORT.match(rest)
    credentials = None if has_port else _PASSWORD.match(rest)
    if credentials is None and scheme in _WEB_SCHEMES:  # there, a user name alone is usually a token
        credentials = _USER.match(rest)
    return credentials.end() if credentials else 0


def has_secret(url: str) -> bool:
    return without_secret(url) != url


def hide_secrets(text: str) -> str:
    """Text with the secret taken out of every URL in it."""
    return _URL_IN_TEXT.sub(lambda found: without_secret(found[0]), text)
