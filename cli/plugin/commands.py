"""The command line. Each command imports its work when it runs: kubernetes and boto3 take over a second."""

import sys
from typing import Annotated

from typer import Argument, BadParameter, Option, Typer

from cli.plugin.arguments import (
    AcceptLoss,
    Context,
    DryRun,
    Endpoint,
    File,
    Kubeconfig,
    Name,
    NameAndKey,
    NameOrFile,
    Namespace,
    Output,
    Outputs,
    ShowManagedFields,
    ShowSecrets,
    Style,
    Target,
    Timeline,
    Timeout,
    Wait,
    Yes,
    cluster_name,
    file_and_format,
    key_texts,
    name_and_key,
    name_unless_file,
    not_empty,
    point_text,
    points_of,
    timeline_id,
)
from cli.version import add_version

app = Typer(
    help="Look at, back up and restore the clusters of etcd-operator.",
    no_args_is_help=True,
    add_completion=False,  # kubectl asks kubectl_complete-etcd
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
add_version(app, "kubectl-etcd")
_PREFIX = r"Only keys that start with this. \xNN is a byte."
_BOUND = "an age such as 2h, a time such as 2026-01-31T02:40:00Z, or rev:N"


@app.command("list")
def list_clusters(
    everywhere: Annotated[bool, Option("--all-namespaces", "-A", help="In every namespace.")] = False,
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """List the clusters, the worst first."""
    from cli.plugin import clusters, session

    session.finish(clusters.show(Target("", namespace, context, kubeconfig, output), everywhere))


@app.command()
def status(
    name: Name, namespace: Namespace = "", context: Context = "", kubeconfig: Kubeconfig = "", output: Output = None
) -> None:
    """Show how a cluster is, and what to do next."""
    from cli.plugin import session, status

    session.run(Target(name, namespace, context, kubeconfig, output), status.show)


@app.command()
def backups(
    name: NameOrFile = "",
    file: File = "",
    s3_endpoint: Endpoint = "",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """List the backups in the bucket."""
    from cli.plugin import backups, session

    target = Target(name_unless_file(name, file), namespace, context, kubeconfig, output, s3_endpoint, file)
    session.run(target, backups.show)


@app.command()
def timelines(
    name: NameOrFile = "",
    file: File = "",
    abandon: Annotated[
        str | None, Option(metavar="ID", callback=not_empty, help="Say that this timeline's cluster is gone for good.")
    ] = None,
    s3_endpoint: Endpoint = "",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Show the timelines in the bucket as a tree."""
    from cli.plugin import session, timelines

    target = Target(name_unless_file(name, file), namespace, context, kubeconfig, output, s3_endpoint, file)
    if abandon:
        session.run(target, timelines.abandon, abandon)
    else:
        session.run(target, timelines.show)


@app.command()
def changes(
    name: NameOrFile = "",
    file: File = "",
    prefix: Annotated[str, Option(help=_PREFIX)] = "",
    since: Annotated[str, Option(help=f"From when: {_BOUND}.")] = "1h",
    until: Annotated[str, Option(help="Until when, in the same forms.")] = "",
    leased: Annotated[bool, Option("--leased", help="Also keys with a lease, and renewals of Leases.")] = False,
    timeline: Timeline = None,
    s3_endpoint: Endpoint = "",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Find a write in the change log."""
    from cli.plugin import changes, session

    target = Target(name_unless_file(name, file), namespace, context, kubeconfig, output, s3_endpoint, file)
    session.run(target, changes.show, prefix, since, until, timeline_id(timeline), leased)


@app.command()
def get(
    words: NameAndKey,
    file: File = "",
    at: Annotated[
        str | None, Option(metavar="POINT", callback=not_empty, help="Default: now, or with -f the latest point.")
    ] = None,
    timeline: Timeline = None,
    raw: Annotated[bool, Option("--raw", help="Write the exact bytes, into a file or a pipe.")] = False,
    show_secrets: ShowSecrets = False,
    show_managed_fields: ShowManagedFields = False,
    s3_endpoint: Endpoint = "",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Show a key's value, now or at a point."""
    from cli.plugin import get, session

    name, key = name_and_key(words, file)
    if raw and (output or sys.stdout.isatty()):
        raise BadParameter("it writes any bytes, so send it into a file or a pipe, without -o", param_hint="--raw")
    point = point_text([at or "latest"], timeline, False) if at or file or timeline else ""
    target = Target(name, namespace, context, kubeconfig, output, s3_endpoint, file)
    session.run(target, get.show, key, point, raw, Style(show_secrets, show_managed_fields))


@app.command()
def diff(
    words: Annotated[
        list[str],
        Argument(metavar="NAME POINT [POINT]", help="The EtcdCluster, unless you give -f, and one or two points."),
    ],
    file: File = "",
    prefix: Annotated[list[str] | None, Option(help="The keys with this prefix. It can be repeated.")] = None,
    key: Annotated[list[str] | None, Option(help="Exactly this key. It can be repeated.")] = None,
    match: Annotated[
        list[str] | None,
        Option(help="The keys that match this glob, under a prefix if one is given. It can be repeated."),
    ] = None,
    timeline: Timeline = None,
    show_secrets: ShowSecrets = False,
    show_managed_fields: ShowManagedFields = False,
    s3_endpoint: Endpoint = "",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Show what changed between two points, or since one."""
    from cli.plugin import diff, session

    name = "" if file else cluster_name(words[0])
    points = points_of(words if file else words[1:])
    if len(points) not in (1, 2):
        raise BadParameter("write it like: diff main rev:7 rev:9 --prefix /app/", param_hint="POINT")
    if not (prefix or key or match) or "" in (*(key or ()), *(match or ())):
        raise BadParameter("choose keys with --prefix, --key or --match; only a prefix may be empty")
    if file and len(points) == 1:
        points.append("latest")
    target = Target(name, namespace, context, kubeconfig, output, s3_endpoint, file)
    texts = [point_text([point], None if "--timeline" in point else timeline, False) for point in points]
    choice = diff.choice_of(prefix or [], match or [], key or [])
    session.run(target, diff.show, texts, choice, Style(show_secrets, show_managed_fields))


@app.command()
def history(
    words: NameAndKey,
    file: File = "",
    since: Annotated[str, Option(help=f"From when: {_BOUND}. Default: the oldest backup.")] = "",
    until: Annotated[str, Option(help="Until when, in the same forms.")] = "",
    with_diff: Annotated[bool, Option("--diff", help="Show what each version changed.")] = False,
    timeline: Timeline = None,
    show_secrets: ShowSecrets = False,
    show_managed_fields: ShowManagedFields = False,
    s3_endpoint: Endpoint = "",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """List every version of a key."""
    from cli.plugin import session, span, versions

    name, key = name_and_key(words, file)
    target = Target(name, namespace, context, kubeconfig, output, s3_endpoint, file)
    style = Style(show_secrets, show_managed_fields)
    session.run(target, versions.show, key, span.Span.parse(since, until), timeline_id(timeline), with_diff, style)


@app.command()
def backup(
    name: Name,
    wait: Wait = True,
    timeout: Timeout = "0",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Back up now."""
    from cli.plugin import requests, session

    session.run(Target(name, namespace, context, kubeconfig, output), requests.back_up, wait, timeout)


@app.command()
def drill(
    name: Name,
    dry_run: DryRun = False,
    wait: Wait = True,
    timeout: Timeout = "0",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Test-restore the newest backup now."""
    from cli.plugin import drill, session

    session.run(Target(name, namespace, context, kubeconfig, output), drill.drill, dry_run, wait, timeout)


@app.command()
def defrag(
    name: Name,
    wait: Wait = True,
    timeout: Timeout = "0",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Defragment every member now."""
    from cli.plugin import requests, session

    session.run(Target(name, namespace, context, kubeconfig, output), requests.defragment, wait, timeout)


@app.command()
def restore(
    name: Name,
    point: Annotated[
        list[str],
        Argument(
            metavar="POINT", help="latest, a backup's name, NAME+log, a time, rev:N, s3://bucket/key or survivor."
        ),
    ],
    prefix: Annotated[
        list[str] | None,
        Option(
            callback=key_texts, help="Restore the keys with this prefix, while the cluster serves. It can be repeated."
        ),
    ] = None,
    match: Annotated[
        list[str] | None,
        Option(callback=key_texts, help="Of those, only the keys that match this glob. It can be repeated."),
    ] = None,
    key: Annotated[
        list[str] | None,
        Option(callback=key_texts, help="Restore exactly this key, while the cluster serves. It can be repeated."),
    ] = None,
    only_missing: Annotated[bool, Option("--only-missing", help="Only the chosen keys that are gone.")] = False,
    leased: Annotated[
        bool, Option("--leased", help="Also the chosen keys that have or had a lease, such as locks.")
    ] = False,
    with_diff: Annotated[bool, Option("--diff", help="Show how the values of the chosen keys would change.")] = False,
    show_secrets: ShowSecrets = False,
    show_managed_fields: ShowManagedFields = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    timeline: Timeline = None,
    accept_loss: AcceptLoss = False,
    skip_safety_backup: Annotated[
        bool, Option("--skip-safety-backup", help="Do not back up the present data first. There is then no undo.")
    ] = False,
    wait: Wait = True,
    timeout: Timeout = "0",
    s3_endpoint: Endpoint = "",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Replace the data, or chosen keys, with an earlier state."""
    from cli.plugin import session

    target = Target(name, namespace, context, kubeconfig, output, s3_endpoint)
    text = point_text(point, timeline, accept_loss)
    if match and not prefix:
        raise BadParameter("--match narrows a --prefix, so give one")
    if prefix or key:
        from cli.plugin import restore_keys

        if skip_safety_backup:
            raise BadParameter("a restore of keys cannot do without one", param_hint="--skip-safety-backup")
        options = {"prefixes": prefix, "match": match, "keys": key, "onlyMissing": only_missing, "leased": leased}
        choice = {name: value for name, value in options.items() if value}
        style = Style(show_secrets, show_managed_fields) if with_diff else None
        session.run(target, restore_keys.restore, text, choice, dry_run, yes, wait, timeout, style)
    elif only_missing or leased or with_diff:
        raise BadParameter("--only-missing, --leased and --diff are for chosen keys, so give a --prefix or a --key")
    else:
        from cli.plugin import restore

        session.run(target, restore.restore, text, dry_run, yes, skip_safety_backup, wait, timeout)


@app.command()
def export(
    words: Annotated[
        list[str], Argument(metavar="NAME POINT", help="The EtcdCluster, unless you give -f, and a point.")
    ],
    outputs: Outputs = None,
    file: File = "",
    timeline: Timeline = None,
    accept_loss: AcceptLoss = False,
    s3_endpoint: Endpoint = "",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
) -> None:
    """Save any point as a plain snapshot file."""
    from cli.plugin import export, session

    (name, *point), (path, output) = ["", *words] if file else words, file_and_format(outputs)
    if not (point and path):
        raise BadParameter("write it like: export main latest -o snapshot.db")
    target = Target(name_unless_file(name, file), namespace, context, kubeconfig, output, s3_endpoint, file)
    session.run(target, export.export, point_text(point, timeline, accept_loss), path)


@app.command()
def keep(
    name: Name,
    backup: Annotated[str, Argument(metavar="BACKUP", help="The backup's name.")],
    release: Annotated[bool, Option("--release", help="Let retention apply to it again.")] = False,
    s3_endpoint: Endpoint = "",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Exempt a backup from retention."""
    from cli.plugin import backups, session

    session.run(Target(name, namespace, context, kubeconfig, output, s3_endpoint), backups.keep, backup, release)


@app.command()
def restart(
    name: Name,
    dry_run: DryRun = False,
    yes: Yes = False,
    wait: Wait = True,
    timeout: Timeout = "0",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Restart every member, one at a time."""
    from cli.plugin import members, session

    session.run(Target(name, namespace, context, kubeconfig, output), members.restart, dry_run, yes, wait, timeout)


@app.command()
def rotate_ca(
    name: Name,
    dry_run: DryRun = False,
    yes: Yes = False,
    wait: Wait = True,
    timeout: Timeout = "0",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Replace the CA that the operator has made, and every certificate."""
    from cli.plugin import authority, session

    session.run(Target(name, namespace, context, kubeconfig, output), authority.rotate, dry_run, yes, wait, timeout)


@app.command()
def replace(
    name: Name,
    member: Annotated[str, Argument(metavar="MEMBER", help="The member's Pod.")],
    dry_run: DryRun = False,
    yes: Yes = False,
    wait: Wait = True,
    timeout: Timeout = "0",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Replace a member and its volume."""
    from cli.plugin import members, session

    target = Target(name, namespace, context, kubeconfig, output)
    session.run(target, members.replace, member, dry_run, yes, wait, timeout)


@app.command()
def adopt(
    name: Name,
    dry_run: DryRun = False,
    yes: Yes = False,
    wait: Wait = True,
    timeout: Timeout = "0",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Take over the members of the aenix operator."""
    from cli.plugin import moving, session

    session.run(Target(name, namespace, context, kubeconfig, output), moving.adopt, dry_run, yes, wait, timeout)


@app.command()
def cutover(
    name: Name,
    dry_run: DryRun = False,
    yes: Yes = False,
    wait: Wait = True,
    timeout: Timeout = "0",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Remove the members of the etcd that was joined."""
    from cli.plugin import moving, session

    session.run(Target(name, namespace, context, kubeconfig, output), moving.cutover, dry_run, yes, wait, timeout)


@app.command()
def takeover(
    name: Name,
    timeline: Annotated[str, Option(metavar="ID", help="Start from this timeline, if the folder has several.")] = "",
    s3_endpoint: Endpoint = "",
    dry_run: DryRun = False,
    yes: Yes = False,
    wait: Wait = True,
    timeout: Timeout = "0",
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Make a standby serve although the other site has not handed over."""
    from cli.plugin import session, takeover

    target = Target(name, namespace, context, kubeconfig, output, s3_endpoint=s3_endpoint)
    session.run(target, takeover.take_over, timeline, dry_run, yes, wait, timeout)


@app.command()
def ctl(
    name: Name,
    words: Annotated[list[str], Argument(metavar="-- ARGS", help="What to give to etcdctl.")],
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Run etcdctl with the cluster's address and credentials."""
    from cli.plugin import ctl, session

    session.run(Target(name, namespace, context, kubeconfig, output), ctl.run, words)


@app.command()
def usage(
    name: Name,
    prefix: Annotated[str, Option(help=_PREFIX)] = "",
    depth: Annotated[int, Option(min=0, max=32, help="How many levels of prefixes to show below it.")] = 2,
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
    output: Output = None,
) -> None:
    """Show keys and bytes by prefix."""
    from cli.plugin import session, usage

    session.run(Target(name, namespace, context, kubeconfig, output), usage.show, prefix, depth)


@app.command()
def report(
    name: Name,
    outputs: Outputs = None,
    namespace: Namespace = "",
    context: Context = "",
    kubeconfig: Kubeconfig = "",
) -> None:
    """Write an archive for a bug report, with no secret and no key's value."""
    from cli.plugin import report, session

    path, output = file_and_format(outputs)
    session.run(Target(name, namespace, context, kubeconfig, output), report.write, path)
