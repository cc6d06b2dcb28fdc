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


def manifest_for(location, path):
    """Writes the manifest of the cluster `team/main` that keeps its backups there, with its Secrets."""
    settings = location.store.settings
    keys = dict(zip(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), settings.credentials, strict=False))
    s3 = {"bucket": settings.bucket, "endpoint": settings.endpoint, "credentialsSecret": "s3"}
    spec = {"backup": {"s3": s3, "encryptionSecret": "age", "continuous": {}}}
    items = [
        {"kind": "EtcdCluster", "metadata": {"name": "main", "namespace": "team"}, "spec": spec},
        {"kind": "Secret", "metadata": {"name": "s3"}, "stringData": keys},
        {"kind": "Secret", "metadata": {"name": "age"}, "stringData": {"identities": location.keys.identities[0]}},
    ]
    path.write_text(json.dumps({"items": items}))
    return path
