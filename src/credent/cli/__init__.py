"""The `credent` command."""

from credent.cli.commands import main

__all__ = ["main"]
