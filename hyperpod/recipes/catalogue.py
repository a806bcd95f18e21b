"""The recipes themselves, read from the pinned launchers on the cluster."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import yaml

from hyperpod.errors import HyperPodError
from hyperpod.jobs.client import JobClient
from hyperpod.onnode.launcher import InstalledLauncher, ask
from hyperpod.recipes.launchers import REPOSITORY, V1, V2, Launcher, launcher_for
from hyperpod.wording import closest

CACHE = ".cache/hyperpod-kit"  # in the user's shared home


class Recipe(NamedTuple):
    name: str  # as the launcher takes it, such as fine-tuning/llama/p4_hf_llama3_8b_seq8k_gpu_lora
    settings: Mapping[str, Any]

    @property
    def launcher(self) -> Launcher:
        return launcher_for(self.name)

    @property
    def short_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def instance_types(self) -> list[str]:
        """Those that AWS has tried it on. Only v2 says."""
        return list(self.settings.get("instance_types") or ())

    @property
    def is_supported(self) -> bool:
        """v1's Trainium and Megatron recipes need other images and take other keys."""
        return self.launcher is V2 or self.get("recipes.model.shard_degree") is not None

    def get(self, key: str) -> Any:
        """The value of one of the launcher's dotted keys, or None."""
        value: Any = {"recipes": self.settings}
        for part in key.split("."):
            value = value.get(part) if isinstance(value, Mapping) else None
        return value


class Installation(NamedTuple):
    """One launcher in one user's shared home."""

    client: JobClient
    launcher: Launcher
    home: str

    def ask(self, verb: str, **arguments: object) -> Any:
        commit = self.launcher.commit
        folder, python = f"{self.home}/{CACHE}/recipes-{commit[:12]}", list(self.launcher.oldest_python)
        return self.client.connection.call(ask, InstalledLauncher(folder, REPOSITORY, commit, python), verb, arguments)

    def recipes(self, only: str | None = None) -> tuple[list[str], list[Recipe]]:
        """Every name; and the recipes, or the one whose file is called `only`."""
        texts = self.ask("recipes", pattern=self.launcher.recipe_files, only=only)
        return list(texts), [Recipe(name, yaml.load(text, yaml.CSafeLoader)) for name, text in texts.items() if text]

    def recipe(self, name: str) -> Recipe:
        """By its whole name, or by the last part of it."""
        short_name = name.rpartition("/")[2]
        names, found = self.recipes(only=short_name)
        if not found or name not in (found[0].name, short_name):
            guess = closest(name, names if "/" in name else (known.rpartition("/")[2] for known in names))
            fix = f"did you mean {found[0].name if found else guess}?" if found or guess else "see `hp recipe list`"
            raise HyperPodError(f"launcher {self.launcher.version} has no recipe {name} that runs on Slurm", fix)
        if not found[0].is_supported:
            raise HyperPodError(f"{name} is for Trainium or Megatron, which need other images", "see `hp recipe list`")
        return found[0]


def all_recipes(client: JobClient, home: str) -> list[Recipe]:
    found = (recipe for launcher in (V1, V2) for recipe in Installation(client, launcher, home).recipes()[1])
    return [recipe for recipe in found if recipe.is_supported]
