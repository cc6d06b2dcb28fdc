"""The plugin in this process, which spares each call the imports."""

import json

from typer.testing import CliRunner

from cli.plugin.arguments import as_typer_reads
from cli.plugin.commands import app


def plugin(*arguments, input="", code=0):
    words, environment = as_typer_reads(list(map(str, arguments))), {"AWS_EC2_METADATA_DISABLED": "true"}
    result = CliRunner().invoke(app, words, input=input, env=environment, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def plugin_json(*arguments, **options):
    return json.loads(plugin(*arguments, "-o", "json", **options).stdout)
