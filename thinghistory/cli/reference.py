"""Prints docs/commands.md: the help of every command."""

from collections.abc import Iterator

import click

from thinghistory.cli.main import app


def reference() -> str:
    return "\n".join(["# Commands\n", *_sections(click.Context(app, info_name=app.name, terminal_width=110))])


def _sections(context: click.Context) -> Iterator[str]:
    yield f"## `{context.command_path}`\n\n```text\n{context.get_help()}\n```\n"
    if isinstance(context.command, click.Group):
        for name, command in context.command.commands.items():
            yield from _sections(click.Context(command, context, name))


if __name__ == "__main__":
    print(reference(), end="")
