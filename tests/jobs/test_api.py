import subprocess
import sys

import hyperpod


def test_importing_the_package_imports_nothing_else():
    code = "import sys; before = set(sys.modules); import hyperpod; print(set(sys.modules) - before)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'hyperpod'}\n"


def test_every_exported_name_is_there():
    assert [getattr(hyperpod, name).__name__ for name in hyperpod.__all__] == hyperpod.__all__
