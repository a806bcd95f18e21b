"""The one renderer: a placed job as an sbatch script that a person can read and submit again."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hyperpod.errors import UsageError
from hyperpod.jobs.containers import REQUIRE_CONTAINER, container_options
from hyperpod.jobs.directives import Directives, as_words
from hyperpod.jobs.placement import Placement
from hyperpod.jobs.quoting import directive, quote, shell_text, word
from hyperpod.jobs.spec import JobSpec
from hyperpod.names import NOTICE_JOB
from hyperpod.onnode.jobs import FAILURES
from hyperpod.portable.slurm import SLURM_BIN

_LAUNCHERS = re.compile(r"(?<![\w.-])(srun|mpirun|mpiexec)(?![\w.-])")
_OWN_RENDEZVOUS = re.compile(r"--(rdzv|master.addr|node.rank|standalone)")
_TASK = 'bash -c "$(declare -f setup task); task"'


class Run(NamedTuple):
    """A job with all its places decided."""

    spec: JobSpec
    name: str
    placement: Placement
    submission: str  # holds hp.pyz and the code
    folder: str  # holds the script; and the log and checkpoints, but for a sweep
    root: str  # holds the events: the job's, sweep's or pipeline's own folder
    cwd: str
    script: str | None  # where the user's script is kept
    mounts: tuple[str, ...] = ()  # what any container gets
    variables: Mapping[str, str] = {}  # a sweep's keys, and the variable of each
    exports: Mapping[str, str] = {}

    @property
    def is_array(self) -> bool:
        return "array" in self.placement.directives

    @property
    def container(self) -> Directives:
        own = {name: value for name, value in self.placement.directives.items() if _is_pyxis(name)}
        return container_options(own, self.spec.container, self.mounts, self.cwd)

    @property
    def helper(self) -> str:
        return f"/usr/bin/python3 -I {quote(self.submission + '/hp.pyz')}"

    @property
    def log(self) -> str:
        return f"{self.folder}/{'slurm' if self.variables else 'job-%a' if self.is_array else 'job'}.log"


def is_sbatch(spec: JobSpec) -> bool:
    return bool(spec.script and re.search(r"^#SBATCH", spec.script.text, re.MULTILINE))


def _shell_code(spec: JobSpec) -> str:
    """What a shell will read of the job, as far as we can see it, without comments."""
    if spec.script:
        first = spec.script.text.partition("\n")[0]
        is_shell = re.search(r"sh\b", first) if first[:2] == "#!" else _interpreter(spec) == "bash"
        code = spec.script.text if is_shell else ""
    elif isinstance(spec.command, str):
        code = spec.command
    else:
        wraps = posixpath.basename(spec.command[0]) in ("bash", "sh", "env")
        code = " ".join(spec.command if wraps else spec.command[:1])
    return re.sub(r"(?m)(?<!\S)#.*", "", code)


def launchers(spec: JobSpec) -> set[str]:
    return set(_LAUNCHERS.findall(_shell_code(spec)))


def runs_once(spec: JobSpec) -> bool:
    return spec.launch == "once" if spec.launch else is_sbatch(spec) or bool(launchers(spec))


def _interpreter(spec: JobSpec) -> str | None:
    if not spec.script or spec.script.text.startswith("#!"):
        return None
    return "python3" if spec.script.name.endswith(".py") else "bash"


def render_job(run: Run) -> str:
    exports = dict(_exports(run))
    lines = [
        *_header(f"{run.folder}/job.sbatch", _directives(run)),
        f"hp=({run.helper})",
        *_folders(run),
        *(f"export {name}={value}" for name, value in exports.items()),
        *_host_file(run),
        "",
        *_setup(run),
        "task() {",
        *(f"    {line}" for line in _task(run)),
        "}",
        "",
        *_launch(run, ["HP_RUN_DIR", *exports, *run.variables.values(), *run.spec.secrets]),
    ]
    return "\n".join(lines) + "\n"


def render_notice(run: Run, directives: Directives) -> str:
    own = {"job-name": NOTICE_JOB, "output": f"{run.submission}/notice.log", "time": "15", "open-mode": "append"}
    lines = _header(f"{run.submission}/notice.sbatch", directives | own | {"requeue": None})
    return "\n".join([*lines, f"exec {run.helper} notify {quote(run.root)}\n"])


def _header(path: str, directives: Directives) -> list[str]:
    return [
        "#!/bin/bash -l",
        f"# Made by hyperpod-kit: {path}",
        *(directive(name, directives[name]) for name in sorted(directives)),
        "",
        f'export PATH="$PATH:{SLURM_BIN}" SLURM_EXPORT_ENV=ALL',
    ]


def _is_pyxis(name: str) -> bool:
    return name.startswith(("container-", "no-container-"))


def _keeps_own_output(run: Run) -> bool:
    asked = run.placement.directives
    return not run.variables and any(asked.get(name) not in (None, "/dev/null") for name in ("output", "error"))


def _directives(run: Run) -> Directives:
    # As an option of sbatch, pyxis would put this whole script in the container, away from Slurm's programs.
    found = {name: value for name, value in run.placement.directives.items() if not _is_pyxis(name)}
    if not _keeps_own_output(run):
        found.pop("error", None)
    if not _keeps_own_output(run) or found.get("output") in (None, "/dev/null"):
        found["output"] = run.log
    if "no-requeue" not in found:
        found["requeue"] = None
    if launchers(run.spec) - {"srun"} and not is_sbatch(run.spec) and "ntasks" not in found:
        found.setdefault("ntasks-per-node", str(_slots(run)))  # MPI takes its slots from the allocation
    return found | {"job-name": run.name, "chdir": run.cwd, "open-mode": "append"}


def _slots(run: Run) -> int:
    return run.placement.gpus or run.spec.cpus or 1


def _folders(run: Run) -> Iterator[str]:
    yield f"cd {quote(run.cwd)} || exit"
    if run.variables:
        yield 'variables=$("${hp[@]}" configuration $((SLURM_ARRAY_TASK_ID + ${1:-0}))) || exit'
        yield 'eval "$variables"'
        yield f'export HP_RUN_DIR={quote(run.root)}/"$HP_CONFIGURATION"'
    else:
        yield f"export HP_RUN_DIR={quote(run.folder)}" + ("/task-$SLURM_ARRAY_TASK_ID" if run.is_array else "")
    yield 'mkdir -p "$HP_RUN_DIR/checkpoints" || exit'
    if run.variables:
        yield 'exec >>"$HP_RUN_DIR/job.log" 2>&1'
    if run.spec.setup and not run.container:
        yield "for disk in /opt/{dlami/nvme,sagemaker}{/tmp,} /var/tmp; do [[ -w $disk ]] && break; done"


def _exports(run: Run) -> Iterator[tuple[str, str]]:
    spec, placement = run.spec, run.placement
    yield "HP_CHECKPOINT_DIR", '"$HP_RUN_DIR/checkpoints"'
    yield "HP_ATTEMPT", "$((${SLURM_RESTART_COUNT:-0} + 1))"
    if spec.setup:
        yield "HP_LOCAL_DIR", "/tmp/hp-local" if run.container else "$disk/hp-job-$SLURM_JOB_ID"
    yield from ((name, quote(value)) for name, value in run.exports.items())
    yield "PYTHONUNBUFFERED", "1"
    yield "MASTER_ADDR", "$SLURMD_NODENAME"
    yield "MASTER_PORT", "$((20000 + SLURM_JOB_ID % 10000))"  # jobs may share a node
    text = " ".join((_shell_code(spec), *(() if isinstance(spec.command, str) else spec.command)))
    if not _OWN_RENDEZVOUS.search(text) and (not is_sbatch(spec) or "torchrun" in text):
        # torchrun reads the default of each of its options from PET_<OPTION>.
        yield "PET_NNODES", "$SLURM_JOB_NUM_NODES"
        yield "PET_NPROC_PER_NODE", str(placement.gpus) if placement.gpus else "${SLURM_GPUS_ON_NODE:-1}"
        yield "PET_RDZV_BACKEND", "c10d"
        yield "PET_RDZV_ENDPOINT", "$MASTER_ADDR:$MASTER_PORT"
        yield "PET_RDZV_ID", "$SLURM_JOB_ID"
    if _needs_host_file(run):
        yield "HP_HOSTFILE", '"$HP_RUN_DIR/hostfile"'
        if not is_sbatch(spec):
            yield "OMPI_MCA_orte_default_hostfile", '"$HP_HOSTFILE"'  # Open MPI 4
            yield "PRTE_MCA_prte_default_hostfile", '"$HP_HOSTFILE"'  # Open MPI 5
    if placement.nodes > 1:
        yield "NCCL_SOCKET_IFNAME", "^docker,lo,veth"
        yield "NCCL_DEBUG", "WARN"
        if placement.efa:
            yield "FI_PROVIDER", "efa"
            yield "FI_EFA_USE_HUGE_PAGE", "0"  # else data loaders that fork run out of memory
    yield from ((name, word(value, run.variables)) for name, value in spec.env.items())


def _needs_host_file(run: Run) -> bool:
    return run.placement.nodes > 1 or bool(launchers(run.spec) - {"srun"})


def _host_file(run: Run) -> Iterator[str]:
    if _needs_host_file(run):
        yield f"""scontrol show hostnames | sed 's/$/ slots={_slots(run)}/' >"$HP_HOSTFILE\""""


def _setup(run: Run) -> Iterator[str]:
    if run.spec.setup:
        yield "setup() {"
        yield "    set -e"
        yield '    mkdir -p "$HP_LOCAL_DIR"'
        yield '    export PATH="$HP_LOCAL_DIR/venv/bin:$HP_LOCAL_DIR/bin:$PATH"'
        yield '    export PYTHONUSERBASE="$HP_LOCAL_DIR" UV_PROJECT_ENVIRONMENT="$HP_LOCAL_DIR/venv"'
        yield f"    eval {quote(shell_text(run.spec.setup, run.variables))}"
        yield "}"


def _task(run: Run) -> Iterator[str]:
    spec, contained = run.spec, bool(run.container)
    if contained:
        yield REQUIRE_CONTAINER
    if not runs_once(spec):
        # On several nodes, an srun that we could not see must not go ahead once for each.
        yield "export NODE_RANK=$SLURM_NODEID" + " SLURM_OVERLAP=1" * (run.placement.nodes == 1)
        if run.placement.nodes > 1 and not contained and "MASTER_ADDR" not in spec.env:
            yield from _after_a_swap(run)
    elif spec.setup and run.placement.nodes > 1 and not contained:
        yield "others=$((SLURM_JOB_NUM_NODES - 1))"
        yield 'srun --nodes=$others --ntasks=$others --ntasks-per-node=1 --exclude="$SLURMD_NODENAME" \\'
        yield '    bash -c "$(declare -f setup); setup" || exit'
    if spec.setup:
        yield "setup"
    if runs_once(spec) or run.placement.nodes == 1:
        yield f"exec -- {_command(run)}"
    else:
        yield "# srun stops the other nodes at a failure, and would report their status in place of its cause."
        yield "trap : TERM"
        yield f"(exec -- {_command(run)}) && exit"
        yield f'status=$?; echo $status >>"$HP_RUN_DIR/{FAILURES}"; exit $status'


def _after_a_swap(run: Run) -> Iterator[str]:
    job = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if run.is_array else "$SLURM_JOB_ID"
    yield "if ((SLURM_STEP_ID > 0)); then  # --auto-resume has swapped a node, and reruns only this step"
    yield f'    hosts=($(scontrol show hostnames "$(squeue -h -j {job} -o %N)")) && MASTER_ADDR=${{hosts[0]}}'
    yield f"""    ((NODE_RANK)) || printf '%s slots={_slots(run)}\\n' "${{hosts[@]}}" >"$HP_HOSTFILE\""""
    yield "fi"


def _command(run: Run) -> str:
    spec = run.spec
    if isinstance(spec.command, str):
        return f"bash -e -c {quote(shell_text(spec.command, run.variables))}"
    program = map(quote, filter(None, (_interpreter(spec), run.script)))
    return " ".join((*program, *(word(argument, run.variables) for argument in spec.command)))


def _launch(run: Run, names: list[str]) -> Iterator[str]:
    spec, container = run.spec, run.container
    if container:  # the image's own value of a variable wins unless it is named here
        container["container-env"] = ",".join(filter(None, (*names, container.get("container-env"))))
    options = [f"--events {quote(run.root)}", *(f"--secret {name}" for name in spec.secrets)]
    if spec.resume:
        options.append(f"--resume {spec.resume} --grace {grace(run)}")
    if _keeps_own_output(run):
        options.append("--copy-output " + quote(run.log).replace("%a", "$SLURM_ARRAY_TASK_ID"))
    lines = [f'exec "${{hp[@]}}" run {" ".join(options)} --']
    if not runs_once(spec):
        yield "auto_resume=$(srun --help | grep -q -e --auto-resume && echo --auto-resume=1)"
        spread = "--nodes=$SLURM_JOB_NUM_NODES --ntasks=$SLURM_JOB_NUM_NODES --ntasks-per-node=1"
        lines.append(f"srun {spread} --kill-on-bad-exit=1 $auto_resume")
    elif container:
        if "srun" in launchers(spec) or (launchers(spec) and run.placement.nodes > 1):
            raise UsageError(
                f"the job calls {min(launchers(spec))} itself, which cannot work from inside a container",
                "leave that call out, to run in the image on each node; or give each srun its own --container-image",
            )
        lines.append("srun --nodes=1 --ntasks=1 --ntasks-per-node=1")
    yield " \\\n    ".join(
        [*lines, *map(quote, as_words(container)), _TASK if spec.setup else _TASK.replace("setup ", "")]
    )


def grace(run: Run) -> int:
    limit = run.placement.time_limit
    if not limit:
        raise UsageError("--resume acts at the time limit, and this job has none", "pass --time as well")
    if "no-requeue" in run.placement.directives:
        raise UsageError("--resume requeues the job, and its script says --no-requeue", "remove one of them")
    if run.spec.grace and run.spec.grace >= limit:
        raise UsageError(f"a grace of {run.spec.grace} seconds leaves nothing of {limit}", "pass a smaller --grace")
    return run.spec.grace or min(300, limit // 4)
