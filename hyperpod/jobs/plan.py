"""A job, sweep or pipeline as the files to write and the scripts to submit. Pure: the cluster carries it out."""

import hashlib
import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from hyperpod.errors import HyperPodError, UsageError
from hyperpod.jobs import directives
from hyperpod.jobs.checks import TOPIC, WEBHOOK, variable_of
from hyperpod.jobs.placement import place
from hyperpod.jobs.render import Run, render_job, render_notice
from hyperpod.jobs.spec import JobSpec, Pipeline, Sweep
from hyperpod.jobs.survey import Survey

_OWN_FILES = ("job.sbatch", "job.log", "run.json", "events.jsonl", "hp.pyz", "code", "checkpoints", "hostfile")


@dataclass(frozen=True)
class Plan:
    name: str
    root: str  # a job's run folder; the lasting folder of a sweep or pipeline
    folder: str  # this submission's own, new each time
    files: dict[str, str]
    jobs: list[dict[str, Any]]
    needs: dict[str, str]  # paths that must exist, and what each is
    containers: bool
    notice: dict[str, str] | None
    secrets: list[str]  # those that the user must have stored
    waits_for_repair: bool
    notes: list[str]
    sweep: dict[str, Any] | None = None

    def scripts(self) -> str:
        return "\n".join(text for name, text in self.files.items() if name.endswith(("job.sbatch", "notice.sbatch")))


class PlanContext(NamedTuple):
    survey: Survey
    cluster: str
    stamp: str  # names this submission: the same stamp is never submitted twice


def slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-.")[:100] or "job"


def full_name(tag: str | None, name: str) -> str:
    return f"{tag}-{name}" if tag else name


def _digest(value: object, length: int) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def webhook_secret(notify: str | None) -> str | None:
    """The secret that holds the webhook, which is made for it if it is given as a URL."""
    if not notify or TOPIC.fullmatch(notify):
        return None
    return f"WEBHOOK_{_digest(notify, 12)}" if WEBHOOK.fullmatch(notify) else notify


def job_name(spec: JobSpec) -> str:
    if spec.script:
        default = directives.of_script(spec.script).get("job-name") or PurePosixPath(spec.script.name).stem
    else:
        words = spec.command.split() if isinstance(spec.command, str) else spec.command
        programs = [word for word in words if re.fullmatch(r"[\w./-]+\.(py|sh)", word)]
        default = slug(PurePosixPath((*programs, *words, "")[0]).stem)
    return full_name(spec.tag, spec.name or default)


def _lasting_folder(name: str, survey: Survey) -> str:
    """Two names never share one, even if they differ only in what a folder's name leaves out."""
    return f"{survey.results}/{name if slug(name) == name else f'{slug(name)}-{_digest(name, 6)}'}"


def plan_job(spec: JobSpec, context: PlanContext) -> Plan:
    name = job_name(spec)
    folder = f"{context.survey.results}/{slug(name)}-{context.stamp}"
    return _plan(name, [_run(spec, name, folder, folder, folder, context.survey)], spec.notify, context)


def plan_pipeline(pipeline: Pipeline, context: PlanContext) -> Plan:
    name = full_name(pipeline.tag, pipeline.name)
    root = _lasting_folder(name, context.survey)
    folder = f"{root}/run-{context.stamp}"
    runs: list[Run] = []
    for stage in pipeline.stages:
        own, spec = f"{folder}/stage-{stage.name}", replace(stage, workdir=pipeline.workdir)
        try:
            run = _run(spec, f"{name}-{stage.name}", folder, own, root, context.survey)
        except HyperPodError as error:
            raise type(error)(f"stage {stage.name}: {error.message}", error.fix) from None
        if runs and "dependency" in run.placement.directives:
            raise UsageError(f"stage {stage.name} has its own --dependency", "only the first stage can have one")
        runs.append(run._replace(exports={"HP_PIPELINE_DIR": root}))
    return _plan(name, runs, pipeline.notify, context)


def sweep_folder(sweep: Sweep, survey: Survey) -> str:
    return _lasting_folder(job_name(sweep.job), survey)


def plan_sweep(sweep: Sweep, context: PlanContext, keep_done: bool = False) -> Plan:
    name, root = job_name(sweep.job), sweep_folder(sweep, context.survey)
    folder = f"{root}/run-{context.stamp}"
    as_text = ({key: str(value) for key, value in values.items()} for values in sweep.configurations)
    configurations = {_configuration_folder(values): values for values in as_text}
    variables = {key: variable_of(key) for key in sweep.configurations[0]}
    spec = replace(sweep.job, sbatch=(*sweep.job.sbatch, f"--array=0-{len(configurations) - 1}%{sweep.parallel}"))
    run = _run(spec, name, folder, folder, root, context.survey)._replace(variables=variables)
    plan = _plan(name, [run], spec.notify, context)
    tasks = [
        {"HP_CONFIGURATION": key, **{variables[name]: value for name, value in values.items()}}
        for key, values in configurations.items()
    ]
    definition = {
        "name": name,
        "command": _digest([spec.script and spec.script.name, spec.command, dict(spec.env)], 16),
        "configurations": configurations,
        "parallel": sweep.parallel,
        "keep_done": keep_done,
    }
    return replace(plan, files=plan.files | {"tasks.json": json.dumps(tasks)}, sweep=definition)


def _configuration_folder(values: Mapping[str, str]) -> str:
    """Named by its values alone, so that a grid can grow or be reordered and still know what is done."""
    readable = "_".join(f"{key}-{values[key]}" for key in sorted(values))
    return f"{slug(readable)[:60]}_{_digest(values, 10)}"


def _run(spec: JobSpec, name: str, submission: str, folder: str, root: str, survey: Survey) -> Run:
    asked = directives.of_spec(spec)
    if spec.include_nodes:
        asked.pop("nodelist", None)
    base = f"{submission}/code" if spec.workdir else survey.home
    chdir = re.sub(r"^~(?=/|$)", lambda _: survey.home, spec.chdir or asked.get("chdir") or ".")
    cwd, script = posixpath.normpath(posixpath.join(base, chdir)), None
    if spec.script:
        apart = f"user-{spec.script.name}" if spec.script.name in _OWN_FILES else spec.script.name
        script = f"{base}/{spec.script.name}" if spec.workdir and spec.script.in_workdir else f"{folder}/{apart}"
    outside = (path for path in (survey.results, cwd) if not f"{path}/".startswith(f"{survey.shared}/"))
    mounts = (survey.shared, *(path for path in outside if not path.startswith(f"{survey.results}/")))
    return Run(spec, name, place(spec, asked, survey), submission, folder, root, cwd, script, mounts)


def _plan(name: str, runs: Sequence[Run], notify: str | None, context: PlanContext) -> Plan:
    first, survey = runs[0], context.survey
    files, needs, jobs = {}, {}, []
    for run in runs:
        files[posixpath.relpath(f"{run.folder}/job.sbatch", run.submission)] = render_job(run)
        if run.spec.script and run.script:
            files[posixpath.relpath(run.script, run.submission)] = run.spec.script.text
        if run.spec.container:
            needs[run.spec.container.image] = "the image"
        if not run.cwd.startswith(run.submission) and run.cwd != survey.home:
            needs[run.cwd] = "the working folder"
        cwd = f"{run.submission}/code" if run.spec.workdir else survey.home
        jobs.append({"name": run.name, "folder": run.folder, "log": run.log, "cwd": cwd, "outputs": _outputs(run)})
    secrets = [secret for run in runs for secret in run.spec.secrets]
    notice = None
    if notify:
        files["notice.sbatch"] = render_notice(first, _notice_directives(first, survey))
        secret = webhook_secret(notify)
        notice = {"cluster": context.cluster} | ({"secret": secret} if secret else {"topic": notify})
        secrets += [notify] if secret == notify else []
    notes = list(dict.fromkeys(note for run in runs for note in run.placement.notes))
    if survey.results.startswith(f"{survey.home}/"):
        notes.append(f"/fsx/results is not writable, so results go to {survey.results}, which may not reach S3")
    short = any(run.placement.waits_for_repair for run in runs)
    containers = any(run.spec.container or "container-image" in run.placement.directives for run in runs)
    return Plan(name, first.root, first.submission, files, jobs, needs, containers, notice, secrets, short, notes)


def _outputs(run: Run) -> list[str]:
    """The folders of a script's own logs. Before 23.02 Slurm fails the job, leaving no log, if one is missing."""
    files = filter(None, map(run.placement.directives.get, ("output", "error")))
    return [folder for file in files if "%" not in (folder := posixpath.dirname(posixpath.join(run.cwd, file)))]


def _notice_directives(run: Run, survey: Survey) -> directives.Directives:
    """One CPU wherever there is one, under the job's own account."""
    asked = run.placement.directives
    found: directives.Directives = {name: asked[name] for name in ("account", "qos") if name in asked}
    staffed = {partition for node in survey.nodes for partition in node.partitions}
    default = survey.default_partition if survey.default_partition in staffed else None
    found["partition"] = ",".join(dict.fromkeys(filter(None, (default, *(asked.get("partition") or "").split(",")))))
    if all(node.memory_mib >= 256 for node in survey.nodes):  # where memory is scheduled, the default is all of it
        found["mem"] = "256M"
    return found
