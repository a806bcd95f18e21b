"""Where a worker has not loaded pyxis, srun ignores the container and runs the command on the host."""

_MARK = "/.hp-container"
PROOF_MOUNT = f"/dev/null:{_MARK}"
REQUIRE_CONTAINER = f"test -e {_MARK} || {{ echo hp: pyxis did not start the container >&2; exit 1; }}"
ONLY_INSIDE = ("sh", "-c", f'{REQUIRE_CONTAINER}; exec "$@"', "sh")  # goes before a command
