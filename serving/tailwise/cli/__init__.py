"""The `tailwise` command. Each subcommand imports what it needs when it runs."""

from importlib import import_module
from typing import Any

import click

from tailwise.cli.act import act
from tailwise.cli.describe import describe
from tailwise.cli.extras import needing_training
from tailwise.cli.health import health
from tailwise.cli.models import models
from tailwise.cli.promote import promote, rollback
from tailwise.cli.serve import serve
from tailwise.errors import TailwiseError

# Each is a line in the help. The real command takes its place when it is asked for.
_TRAINING_COMMANDS = {
    "train": ("tailwise_training.cli", "Train an agent, and register it in MLflow."),
    "sweep": ("tailwise_training.sweep.cli", "Train many seeds and settings, and rank them."),
    "evaluate": ("tailwise_training.evaluation.cli", "Play a model, and check its forecasts."),
}


class _Commands(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in _TRAINING_COMMANDS:
            self.add_command(getattr(import_module(_TRAINING_COMMANDS[args[0]][0]), args[0]))
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with needing_training():
                return super().invoke(ctx)
        except TailwiseError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tailwise")
def main() -> None:
    """Train and serve risk-aware policies."""


for _name, (_, _summary) in _TRAINING_COMMANDS.items():
    main.add_command(click.Command(_name, help=_summary))
for _command in serve, act, describe, health, promote, rollback, models:
    main.add_command(_command)
