"""A deterministic mutation fuzzer for the tests of the file readers."""

import random
import re

_BOUNDARY_VALUES = [
    b"0",
    b"-1",
    b"1",
    b"3",
    b"255",
    b"2147483648",
    b"-2147483648",
    b"9" * 30,
    b"1e39",
    b"nan",
    b"inf",
    b"0.5",
    b"",
]
_SYNTAX_TOKENS = [b'"', b"\n", b",", b";", b"\0", b"\xff", b"<_>", b"</_>", b"[", b"{}", b"null", b" ", b"\r", b"../"]


def generate_mutations(content, mutation_count):
    """Yield `mutation_count` copies of the bytes `content`, each with one truncation, deletion, insertion or change."""
    rng = random.Random(len(content))
    numeric_spans = [match.span() for match in re.finditer(rb"-?\d[\d.e+-]*", content)] or [(0, 0)]
    for _ in range(mutation_count):
        start = rng.randrange(len(content))
        (start, end), replacement = rng.choice(
            [
                ((start, len(content)), b""),
                ((start, start + rng.randrange(1, 40)), b""),
                ((start, start), content[start : start + rng.randrange(200)]),
                ((start, start), rng.choice(_SYNTAX_TOKENS)),
                ((start, start + 1), rng.randbytes(1)),
                ((start, start + 4), rng.choice([b"\xff\xff\xff\x7f", b"\xff" * 4, bytes(4)])),
                (rng.choice(numeric_spans), rng.choice(_BOUNDARY_VALUES)),
                (rng.choice(numeric_spans), rng.choice(_BOUNDARY_VALUES)),
            ]
        )
        yield content[:start] + replacement + content[end:]
