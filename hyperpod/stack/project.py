"""The Pulumi project, backend and stack that belong to a cluster file."""

import json
import os
import re
import sys
from pathlib import Path

from hyperpod.config.identity import read_identity
from hyperpod.errors import HyperPodError
from hyperpod.files import write_file
from hyperpod.stack import pulumi_cli
from hyperpod.stack.pulumi_cli import Pulumi, PulumiError
from hyperpod.target import DEFAULT_FILE
from hyperpod.yamlfile.text import read_text

_PROGRAM_MODULE = "hyperpod.infra.program"
_PROJECT = "name: hyperpod\ndescription: A Slurm cluster on HyperPod\nruntime:\n  name: python\n"
_VENV = re.compile(r'  options:\n    virtualenv: ("/.*")\n(?!    )')


def project_folder(cluster_file: Path) -> Path:
    """A project selects one stack, so any file but cluster.yaml gets a project of its own."""
    folder = cluster_file.absolute().parent
    return folder if cluster_file.name == DEFAULT_FILE.name else folder / ".hyperpod" / cluster_file.name


def _venv_option() -> str:
    """Pulumi must find this package even where it is installed out of sight, as pipx does it."""
    return f"  options:\n    virtualenv: {json.dumps(sys.prefix)}\n" if sys.prefix != sys.base_prefix else ""


def project_files(cluster_file: Path) -> dict[str, str]:
    path = json.dumps(os.path.relpath(cluster_file.absolute(), project_folder(cluster_file)))
    return {
        "Pulumi.yaml": _PROJECT + _venv_option(),
        "__main__.py": f"from {_PROGRAM_MODULE} import deploy\n\ndeploy({path})\n",
    }


def _write_project(cluster_file: Path) -> Path:
    folder, files = project_folder(cluster_file), project_files(cluster_file)
    program = folder / "__main__.py"
    is_ours = program.exists() and _PROGRAM_MODULE in read_text(program)
    if not is_ours and any((folder / name).exists() for name in files):
        raise HyperPodError(
            f"{folder} already holds another program (Pulumi.yaml or __main__.py)",
            "keep the cluster file in a folder of its own, or run your own program with `pulumi up`",
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in reversed(files.items()):
        if not (folder / name).exists():
            (folder / name).write_text(text)
    project = read_text(folder / "Pulumi.yaml")
    if (named := _VENV.search(project)) and not Path(json.loads(named[1])).exists():
        # The folder came from another machine, or hp was installed anew. That must not block a teardown.
        write_file((folder / "Pulumi.yaml").resolve(), project.replace(named[0], _venv_option()))
    return folder


def _is_logged_in() -> bool:
    if os.environ.get("PULUMI_BACKEND_URL") or os.environ.get("PULUMI_ACCESS_TOKEN"):
        return True
    folder = os.environ.get("PULUMI_CREDENTIALS_PATH") or os.environ.get("PULUMI_HOME") or "~/.pulumi"
    credentials = Path(folder, "credentials.json").expanduser()
    return credentials.exists() and bool(json.loads(credentials.read_text() or "{}").get("current"))


def open_project(cluster_file: Path, profile: str | None = None) -> Pulumi:
    """Pulumi for this file, with a backend and a selected stack. Whatever is already set up stays."""
    name, region = read_identity(cluster_file)
    pulumi = Pulumi(_write_project(cluster_file), profile)
    if not _is_logged_in() and "backend:" not in read_text(pulumi.folder / "Pulumi.yaml"):
        # The state goes to ~/.pulumi and not beside the file, so that deleting a folder cannot strand a cluster.
        pulumi.read("login", f"file://{Path.home()}")  # --local would ignore HOME
    try:
        pulumi.read("stack", "--show-name")
    except PulumiError as error:
        if "no stack" in error.message:
            pulumi.read("stack", "select", "--create", f"{name}-{region}")
        else:  # never a new stack: the one that cannot be read may hold a cluster
            _mend_local_state(pulumi)
            pulumi.read("stack", "--show-name")
    return pulumi


def _mend_local_state(pulumi: Pulumi) -> None:
    """A kill can leave the optional `.attrs` file beside a local state empty, and Pulumi then cannot read the state."""
    backend = pulumi.json("whoami", "--json")["url"]
    if backend.startswith("file://"):
        root = pulumi.folder / Path(backend.removeprefix("file://").partition("?")[0]).expanduser()
        for sidecar in root.glob(".pulumi/stacks/**/*.attrs"):
            if not sidecar.stat().st_size:
                sidecar.unlink()


def prepare_project(cluster_file: Path) -> list[str]:
    """Set up all that `pulumi up` needs, and return what the user should know."""
    if not pulumi_cli.is_installed():
        _write_project(cluster_file)
        return [f"Pulumi is missing: {pulumi_cli.INSTALL}. `hp up` will then set up its stack."]
    backend = open_project(cluster_file).json("whoami", "--json")["url"]
    notes = [f"Pulumi keeps this cluster's state in {backend}."]
    if not backend.startswith("http") and not pulumi_cli.has_passphrase():
        notes.append(
            "The state holds no secret, so its passphrase is empty: press Enter when `pulumi up`\n"
            'asks for it, or `export PULUMI_CONFIG_PASSPHRASE=""`. `hp up` never asks.'
        )
    return notes
