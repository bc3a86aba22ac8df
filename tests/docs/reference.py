"""Writes docs/reference.md from the code."""

from flows.cli.app import make_app


def flags_by_command():
    app = make_app()
    return {
        command: {
            argument.name: argument
            for argument in app[command].assemble_argument_collection(default_parameter=app.default_parameter)
            if argument.name.startswith("--") and argument.show
        }
        for command in app
        if not command.startswith("-")
    }
