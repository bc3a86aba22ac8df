"""Variables of this process that a fleet file has declared secret, though their names may not say so."""

import os

SECRET_VARIABLES: set[str] = set()


def declared_secrets() -> list[str]:
    """For the output of a program that inherits them."""
    return [value for name in sorted(SECRET_VARIABLES) if (value := os.environ.get(name))]
