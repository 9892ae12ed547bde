"""The `credent` command. `commands.py` lists the subcommands, each of which has a module of its name.

They share `options`, `exits` for codes and errors, `model_file` to run the user's file, and `json_output`.
"""

from credent.cli.commands import main

__all__ = ["main"]
