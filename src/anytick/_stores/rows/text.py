"""JSON for the rows, and for the calls that carry them. It is in the path of every stored run."""

import json

lazy from msgspec.json import decode as decode
lazy from msgspec.json import encode


def to_json(data: object) -> str:
    return encode(data, enc_hook=_plain).decode()


def _plain(value: object) -> object:
    """msgspec takes no subclass of `str` or `float`, such as Django's and NumPy's."""
    return json.loads(json.dumps(value))
