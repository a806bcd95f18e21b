"""The pinned programs that the sandbox runs, from conda-forge. Users need no conda."""

import hashlib
import shutil
from pathlib import Path
from typing import NamedTuple

from hyperpod.errors import HyperPodError, Say
from hyperpod.sandbox.cache import cache


class Toolset(NamedTuple):
    name: str
    packages: tuple[str, ...]
    programs: tuple[str, ...]  # all that goes on PATH: the packages bring a Python and an OpenSSL that must not

    @property
    def folder(self) -> Path:
        digest = hashlib.sha256(repr((self.packages, self.programs)).encode()).hexdigest()[:8]
        return cache() / f"{self.name}-{digest}"

    @property
    def bin(self) -> Path:
        return self.folder / "programs"

    def install(self, say: Say) -> Path:
        """Download the packages unless they are there, and return the folder to put on PATH."""
        if not self.bin.is_dir():
            from filelock import FileLock

            with FileLock(f"{self.folder}.lock"):
                if not self.bin.is_dir():
                    say(f"Installing {', '.join(self.programs)} in {self.folder} (once)")
                    self._download()
                    self._link_programs()
        return self.bin

    def _download(self) -> None:
        import asyncio

        import rattler

        async def solve_and_install() -> None:
            gateway = rattler.Gateway(cache_dir=cache() / "packages")
            machine = rattler.VirtualPackage.detect()
            records = await rattler.solve(["conda-forge"], self.packages, gateway, virtual_packages=machine)
            await rattler.install(records, self.folder, cache_dir=cache() / "packages", show_progress=False)

        try:
            asyncio.run(solve_and_install())
        except Exception as error:  # rattler's exceptions have no common base
            raise HyperPodError(
                f"could not install {', '.join(self.packages)} from conda-forge: {error}",
                "check the network and run the command again; what has arrived is kept",
            ) from error

    def _link_programs(self) -> None:
        # The folder appears in one step, so its presence means that the install finished.
        staging = self.folder / "programs.new"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        for program in self.programs:
            (staging / program).symlink_to(Path("..", "bin", program))
        staging.rename(self.bin)


TOOLS = Toolset(
    "tools",
    (
        "pulumi-core ==3.125.0",
        "pulumi-sdk-python ==3.125.0",
        "terraform-provider-aws ==6.46.0",
        "aws-session-manager-plugin ==1.2.398.0",
        "awscli 2.*",
    ),
    ("pulumi", "session-manager-plugin", "aws"),
)
PEERS = Toolset(
    "peers",
    ("s5cmd ==2.3.0", "rclone ==1.73.3", "minio-server ==2025.01.20.14.49.07"),
    ("s5cmd", "rclone", "minio"),
)
