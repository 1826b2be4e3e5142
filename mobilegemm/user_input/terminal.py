"""Showing text that came from a user's file or from a device."""


def printable(text: str, instead: str = "?", keep: str = "") -> str:
    """Without the codes that would steer a terminal or break a line, except those in `keep`."""
    return "".join(c if c.isprintable() or c in keep else instead for c in text)
