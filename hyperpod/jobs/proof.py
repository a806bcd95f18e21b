"""Where a worker has not loaded pyxis, srun ignores the container and runs the command on the host."""

_MARK = "/.hp-container"
PROOF_MOUNT = f"/dev/null:{_MARK}"
# Goes before a command, which then starts only if PROOF_MOUNT took effect.
ONLY_INSIDE = (
    "sh",
    "-c",
    f'test -e {_MARK} && exec "$@"; echo hp: pyxis did not start the container >&2; exit 1',
    "sh",
)
