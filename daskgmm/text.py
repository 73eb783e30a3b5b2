"""Users' text in messages."""

from collections.abc import Iterable


def printable(text: object) -> str:
    """Control characters from a user's data would drive the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in str(text))


def listing(items: Iterable[object], most: int = 12) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
