"""Mistakes in a description that can be seen without a cluster, however it was made: flags, file or Python."""

import re
from collections.abc import Mapping, Sequence

from hyperpod.errors import UsageError
from hyperpod.jobs import directives
from hyperpod.jobs.quoting import PLACEHOLDER
from hyperpod.jobs.spec import Container, JobSpec, Pipeline, Sweep
from hyperpod.names import NOTICE_JOB
from hyperpod.portable.batches import as_list
from hyperpod.wording import closest

MOST_CONFIGURATIONS = 10_000  # Slurm's default MaxJobCount; and each task rewrites the whole ledger
LONGEST_COMMAND = 100_000  # the task reaches bash as one argument, and Linux allows 128 KiB
TOPIC = re.compile(r"arn:aws[a-z-]*:sns:[a-z0-9-]+:\d{12}:[\w-]{1,256}", re.ASCII)
WEBHOOK = re.compile(r"https?://[!-~]+")
_VARIABLE = re.compile(r"[A-Za-z_]\w{0,199}", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_SOUNDS_SECRET = re.compile(r"(.*_)?(TOKEN|SECRET|PASSWORD|API_KEY|SECRET_ACCESS_KEY)")


def check_variable(name: str, what: str) -> None:
    if not _VARIABLE.fullmatch(name):
        # Never quoted: a secret's value is a likely thing to type here by mistake.
        raise UsageError(f"{what} must have a name like HF_TOKEN: letters, digits and _, with no digit first")


def _check_labels(work: JobSpec | Pipeline) -> None:
    for what, name in (("name", work.name), ("tag", work.tag)):
        if name is not None and (not name.strip() or _CONTROL.search(name) or len(name) > 100 or name == NOTICE_JOB):
            raise UsageError(f"{name[:110]!r} cannot be a {what}", "use up to 100 characters, on one line")
    if work.notify is not None and not any(form.fullmatch(work.notify) for form in (TOPIC, WEBHOOK, _VARIABLE)):
        raise UsageError("notify takes a webhook's URL, the name of a secret that holds one, or an SNS topic's ARN")


def _texts(spec: JobSpec) -> list[str]:
    return [*as_list(spec.command), *spec.env.values(), spec.setup or ""]


def check_job(spec: JobSpec) -> None:
    if not (spec.command or spec.script):
        raise UsageError("there is nothing to run", "give a script, a job file or `-- COMMAND`")
    name = spec.script.name if spec.script else ""
    if spec.script and (isinstance(spec.command, str) or ".." in name.split("/") or name[:1] in "/"):
        raise UsageError("a script has a relative name, and its arguments are a list")
    if spec.script and not spec.script.text.strip():
        raise UsageError(f"the script {name} is empty", "check that it was saved")
    for field in ("include_nodes", "exclude_nodes", "sbatch", "secrets"):
        if isinstance(getattr(spec, field), str):
            raise UsageError(f"{field} takes a list, not one string")
    if not all(isinstance(text, str) and "\0" not in text for text in _texts(spec)):
        raise UsageError("arguments and variables must be text, without NUL characters")
    if sum(map(len, _texts(spec))) > LONGEST_COMMAND:
        raise UsageError(f"the command is longer than {LONGEST_COMMAND:,} characters", "put it in a script")
    for field, least in {"nodes": 1, "gpus": 0, "cpus": 1, "resume": 0, "grace": 1}.items():
        if (value := getattr(spec, field)) is not None and value < least:
            raise UsageError(f"{field} must be at least {least}, not {value}")
    if spec.launch not in (None, "once", "each-node"):
        raise UsageError(f"launch is once or each-node, not {spec.launch!r}")
    if spec.chdir and not spec.chdir.isprintable():
        raise UsageError(f"{spec.chdir!r} cannot be a working folder")
    _check_labels(spec)
    _check_environment(spec.env, spec.secrets)
    if spec.container:
        _check_container(spec.container)
    directives.of_spec(spec)


def _check_environment(env: Mapping[str, str], secrets: Sequence[str]) -> None:
    for name in secrets:
        check_variable(name, "a secret")
    for name, value in env.items():
        check_variable(name, "a variable")
        if _SOUNDS_SECRET.fullmatch(name) and re.fullmatch(r"[\w+=.-][\w+/=.-]{19,}", value):
            raise UsageError(
                f"{name} looks like a secret, and variables are written into the job's script, which goes to S3",
                f"run `hp secret set {name}`, then pass --secret {name}",
            )


def _check_container(container: Container) -> None:
    for mount in container.mounts:
        if not re.fullmatch(r"/[^:,\n]*(:/[^:,\n]*(:[\w+=-]+)?)?", mount):
            raise UsageError(f"{mount!r} is not a mount", "write /SOURCE, /SOURCE:/INSIDE or /SOURCE:/INSIDE:ro")
    if container.name is not None and not re.fullmatch(r"[\w.-]+", container.name, re.ASCII):
        raise UsageError(f"{container.name!r} cannot name a container", "use letters, digits, `.`, `_` and `-`")


def check_sweep(sweep: Sweep) -> None:
    check_job(sweep.job)
    if not sweep.job.name:
        raise UsageError("a sweep needs a name, by which a later run finds its ledger")
    if not 0 < len(sweep.configurations) <= MOST_CONFIGURATIONS or sweep.parallel < 1:
        raise UsageError(f"a sweep has 1 to {MOST_CONFIGURATIONS:,} configurations, and runs at least one at a time")
    if "array" in directives.of_spec(sweep.job):
        raise UsageError("a sweep is an array already", "remove --array")
    keys = sweep.configurations[0].keys()
    distinct = len(set(map(variable_of, keys))) == len(keys)
    if not (keys and distinct and all(PLACEHOLDER.fullmatch(f"{{{key}}}") for key in keys)):
        raise UsageError(f"{list(keys)} cannot be a sweep's keys", "use distinct words such as lr or model.depth")
    for number, values in enumerate(sweep.configurations, 1):
        if values.keys() != keys:
            differing = ", ".join(sorted(values.keys() ^ keys))
            raise UsageError(f"configurations 1 and {number} differ in having {differing}", "give all the same keys")
        if any("\0" in str(value) for value in values.values()):
            raise UsageError(f"configuration {number} holds a NUL character")
    _check_placeholders(sweep.job, list(keys))


def _check_placeholders(spec: JobSpec, keys: list[str]) -> None:
    """Other braces may be awk's or Python's, so only a near miss is taken for a mistake."""

    used = {name for text in _texts(spec) for name in PLACEHOLDER.findall(text)}
    for name in sorted(used - set(keys)):
        if guess := closest(name, set(keys) - used):
            raise UsageError(
                f"the command has {{{name}}}, which is not one of the sweep's keys", f"did you mean {{{guess}}}?"
            )


def variable_of(key: str) -> str:
    return "HP_PARAM_" + re.sub(r"[^A-Z0-9]", "_", key.upper())


def check_pipeline(pipeline: Pipeline) -> None:
    _check_labels(pipeline)
    names = [stage.name for stage in pipeline.stages]
    words = {name for name in names if re.fullmatch(r"\w[\w-]*", name or "", re.ASCII)}
    if not names or len(words) < len(names):
        raise UsageError(f"{names} cannot be a pipeline's stages", "give each its own name, such as prepare or train")
    for stage in pipeline.stages:
        if stage.workdir or stage.notify or stage.tag:
            raise UsageError(f"stage {stage.name} has its own workdir, notify or tag", "give them to the pipeline")
        check_job(stage)
