"""How a run ends: short messages for mistakes, and one clean stop for Ctrl-C and SIGTERM."""

import signal
from typing import Any

import click

from dboost.cli.flags import Command
from dboost.errors import DboostError


class Program(click.Group):
    command_class = Command

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        stopped_by = signal.SIGINT

        def interrupt(number: int, frame: object) -> None:
            nonlocal stopped_by
            stopped_by = signal.Signals(number)
            raise KeyboardInterrupt

        # Schedulers stop a job with SIGTERM. As Ctrl-C, it keeps the stages and clears the disk.
        previous = signal.signal(signal.SIGTERM, interrupt)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interruption:
            click.echo(str(interruption) or "Interrupted.", err=True)
            ctx.exit(128 + stopped_by)
        except DboostError as error:
            raise click.ClickException(str(error)) from error
        finally:
            signal.signal(signal.SIGTERM, previous)
