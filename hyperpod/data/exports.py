"""Before a pull: giving what a job has just written time to reach S3."""

import time

from hyperpod.data.counts import layer_root, objects_at, unexported
from hyperpod.data.lustre import Lustre
from hyperpod.data.places import Layer, Origin
from hyperpod.data.tree import Excluded, is_excluded
from hyperpod.progress import Progress
from hyperpod.s3.client import S3
from hyperpod.waiting import ticks
from hyperpod.wording import count_text


def await_exports(
    lustre: Lustre, s3: S3, origin: Origin, excluded: Excluded | None, seconds: float, progress: Progress
) -> list[str]:
    """The files whose latest content is still only on the cluster. A running job's later files are not waited for."""
    start, behind = time.monotonic(), list[str]()

    def pending(layer: Layer) -> set[str]:
        root = layer_root(origin.path, layer)
        files = lustre.list_files(root)
        paths = (file.path for file in unexported(objects_at(s3, root, layer), files))
        return {path for path in paths if not is_excluded(excluded, path.removeprefix(origin.path + "/"))}

    for layer in origin.layers:
        left = pending(layer)
        if left and seconds and layer.link and layer.link.export:
            progress.say(f"Waiting for {count_text(len(left))} to be exported")
            for waited in ticks(seconds - (time.monotonic() - start)):
                if waited and not (left := left & pending(layer)):
                    break
        behind += sorted(left)
    return behind
