"""hp init, import, validate and render."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from hyperpod.aws.fsx import find_mount
from hyperpod.aws.session import Aws
from hyperpod.config import render as rendering
from hyperpod.config import starter
from hyperpod.config.load import check_file, check_text, load_cluster
from hyperpod.config.workshop.check import check_manual_files, parameters_from
from hyperpod.config.workshop.files import read_manual_files
from hyperpod.config.workshop.importing import import_cluster
from hyperpod.errors import Finding, FindingsError, HyperPodError, UsageError, refuse_errors
from hyperpod.stack.project import prepare_project
from hyperpod.target import DEFAULT_FILE
from hyperpod.yamlfile.document import read_document

from .options import DryRun, File, Json, Profile, app
from .output import print_json, say

Name = Annotated[str | None, Option("--name", metavar="NAME", help="The cluster's name.")]
Region = Annotated[str | None, Option("--region", metavar="REGION", help="Its AWS region, such as us-west-2.")]
Zone = Annotated[str | None, Option("--zone", metavar="ZONE", help="By default, one that offers every type.")]
Offline = Annotated[bool, Option("--offline", help="Do not ask AWS or the stack.")]
Rendered = Literal["cluster-config", "provisioning-parameters", "env"]
_NODES = "TYPE[:COUNT]"


@app.command()
def init(
    name: Name = None,
    region: Region = None,
    workers: Annotated[list[str] | None, Option(metavar=_NODES, help="A worker group; repeat for more.")] = None,
    controller: Annotated[str | None, Option(metavar="TYPE", help="The controller's type.")] = None,
    login: Annotated[str | None, Option(metavar=_NODES, help="Add login nodes.")] = None,
    zone: Zone = None,
    fsx_gib: Annotated[int | None, Option(metavar="GIB", help="The size of /fsx.")] = None,
    file: File = DEFAULT_FILE,
    force: Annotated[bool, Option("--force", help="Replace an existing cluster file.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Take the default for whatever is not given.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Write a cluster.yaml and the Pulumi project beside it. With no flags, an existing cluster.yaml is kept.

    Example: hp init --name llama --region us-west-2 --workers ml.g6e.12xlarge:1
    """
    if file.exists() and not (force or any((name, region, workers, controller, login, zone, fsx_gib))):
        say(*refuse_errors(check_file(file)[1]))
        say(f"Keeping {file}.")
    else:
        text = starter.starter_file(
            name or _ask("Cluster name", "--name", starter.name_from_folder(file.parent), yes),
            region or _ask("Region", "--region", Aws().region, yes),
            [starter.parse_nodes(w) for w in workers or [_ask("Workers", "--workers", "ml.g5.xlarge:1", yes)]],
            controller=starter.parse_nodes(controller or starter.DEFAULT_CONTROLLER),
            login=starter.parse_nodes(login) if login else None,
            zone=zone,
            fsx_gib=1200 if fsx_gib is None else fsx_gib,
        )
        _write_new(file, text, force, dry_run)
    if not dry_run:
        starter.copy_schema(file.parent)
        say(*prepare_project(file))
        say("Next: `hp rehearse` tries it locally for nothing; `hp up` or `pulumi up` creates it.")


def _ask(question: str, flag: str, default: str, yes: bool) -> str:
    if yes and default:
        return default
    if yes or not sys.stdin.isatty():
        raise UsageError(f"{flag} is missing", f"pass it{', or --yes for ' + default if default else ''}")
    return str(typer.prompt(question, default=default or None, err=True)).strip()


def _write_new(file: Path, text: str, force: bool, dry_run: bool) -> None:
    cluster, findings = check_text(text, str(file), file.parent)
    findings = [finding._replace(where="") for finding in findings]  # the file is not written, so no line helps
    if cluster is None:
        raise UsageError(str(FindingsError(findings)).removeprefix("error: "))
    say(*findings)
    if dry_run:
        print(text, end="")
        return
    if file.exists() and not force and file.read_bytes() != text.encode():
        raise HyperPodError(f"{file} already exists", "edit it, run `hp init` alone to keep it, or pass --force")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    say(f"Wrote {file}.")


@app.command("import")
def import_files(
    files: Annotated[list[Path], Argument(metavar="FILE", help="Recognised by their content.")],
    name: Name = None,
    region: Region = None,
) -> None:
    """Print a cluster.yaml made from cluster-config.json or describe-cluster's output, and from
    provisioning_parameters.json, shared_users.txt and env_vars if given.

    Example: hp import cluster-config.json provisioning_parameters.json > cluster.yaml
    """
    text, notes = import_cluster(read_manual_files(files), name, region)
    say(*notes)
    print(text, end="")


@app.command()
def validate(
    files: Annotated[
        list[Path] | None, Argument(metavar="FILE", help="Hand-written JSON files to check against each other.")
    ] = None,
    file: File = DEFAULT_FILE,
    offline: Offline = False,
    profile: Profile = None,
    json: Json = False,
) -> None:
    """Report every problem at once: in the file and, unless --offline, with credentials, zones, quotas and cost.

    \b
    Examples:
      hp validate
      hp validate --offline cluster-config.json provisioning_parameters.json
    """
    paths = files or [file]
    if files and (len(files) > 1 or files[0].suffix not in (".yaml", ".yml")):
        findings, offline = _check_manual(files), True
    else:
        findings = _check_cluster(paths[0], offline, profile)
    failed = any(finding.level == "error" for finding in findings)
    if json:
        print_json([finding._asdict() for finding in findings])
        raise typer.Exit(failed)
    say(*refuse_errors(findings))
    skipped = sum(finding.level == "not run" for finding in findings)
    scope = "offline" if offline else "online"
    print(f"{', '.join(map(str, paths))}: no errors (checked {scope}{f'; {skipped} not run' if skipped else ''})")


def _check_manual(paths: list[Path]) -> list[Finding]:
    try:
        return check_manual_files(read_manual_files(paths))
    except FindingsError as error:
        return error.findings


def _check_cluster(path: Path, offline: bool, profile: str | None) -> list[Finding]:
    cluster, findings = check_file(path)
    if cluster is None or offline:
        return findings
    from hyperpod.preflight.checks import preflight

    document = read_document(path)
    online = preflight(Aws(cluster.region, profile), cluster)
    return findings + [document.locate(finding) if finding.where else finding for finding in online]


@app.command()
def render(
    what: Annotated[Rendered, Argument(metavar="WHAT", help="cluster-config, provisioning-parameters or env.")],
    file: File = DEFAULT_FILE,
    offline: Offline = False,
    profile: Profile = None,
    sources: Annotated[
        list[Path] | None, Option("--from", metavar="FILE", help="Your own cluster-config.json; repeat for env_vars.")
    ] = None,
    fsx_id: Annotated[str | None, Option(metavar="ID", help="With --from: the file system to mount.")] = None,
    region: Annotated[str | None, Option("--region", metavar="REGION", help="With --from: its region.")] = None,
) -> None:
    """Print the CreateCluster request, provisioning_parameters.json or env_vars, from the deployed stack or, with
    --offline, with placeholders.

    \b
    Examples:
      hp render cluster-config --offline
      hp render provisioning-parameters --from cluster-config.json --fsx-id ID
    """
    if (sources and what != "provisioning-parameters") or (not sources and (fsx_id or region)):
        raise UsageError("--from, --fsx-id and --region belong to `hp render provisioning-parameters --from FILE`")
    if sources:
        ask = None if offline else lambda id, where: find_mount(Aws(where or None, profile), id)
        parameters, notes = parameters_from(read_manual_files(sources), fsx_id, region, ask)
        say(*notes)
        print_json(parameters)
    else:
        _render_cluster(what, file, offline, profile)


def _render_cluster(what: Rendered, file: Path, offline: bool, profile: str | None) -> None:
    cluster = load_cluster(file)
    if what == "provisioning-parameters" and cluster.setup == "managed":
        message = "with `setup: managed` there is no provisioning_parameters.json: AWS refuses it beside SlurmConfig"
        raise HyperPodError(message, "`hp render cluster-config` shows the layout")
    if offline:
        deployed = rendering.placeholders(cluster)
    else:
        from hyperpod.stack.operations import read_deployed

        deployed = read_deployed(file, profile)
    if what == "env":
        for key, value in rendering.env_vars(cluster, deployed).items():
            print(f"export {key}={shlex.quote(value)}")
    elif what == "cluster-config":
        print_json(rendering.create_request(cluster, deployed))
    else:
        print_json(rendering.provisioning_parameters(cluster, deployed))
