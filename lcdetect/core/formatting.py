"""Formatting helpers for messages."""


def format_count(count: float, noun: str) -> str:
    """Return `count`, rounded to an integer, followed by `noun`, with an "s" appended unless `count` is 1."""
    return f"{count:.0f} {noun}{'' if count == 1 else 's'}"
