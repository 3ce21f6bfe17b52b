"""The `medvlm` command: one module per subcommand."""

from pipelines.cli.main import main

__all__ = ["main"]
