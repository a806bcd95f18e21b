FILE = """\
name: rehearsed
region: us-west-2
zone: usw2-az4
groups:
  - {name: controller, role: controller, type: ml.c5.xlarge}
fsx:
  links: [{path: /corpus, s3: "s3://lab-corpus/v1/"}]
hooks: [../scripts/tools.sh]
"""


def test_a_failing_hook_fails_the_rehearsal_with_its_name_and_output(sandbox, tmp_path):
    for folder in ("project", "scripts"):
        (tmp_path / folder).mkdir()
    (tmp_path / "scripts/tools.sh").write_bytes(b"echo no package called nvtop\r\nexit 100\r\n")
    (tmp_path / "project/big.yaml").write_text(FILE)

    result = sandbox.run("hp", "rehearse", "-f", "project/big.yaml", cwd=tmp_path, check=False)

    assert result.returncode == 1
    for words in ("can answer for them: zone", "hook:tools.sh", "no package called nvtop", "failed at `hp up`"):
        assert words in result.stderr
    assert [file.name for file in (tmp_path / "project").iterdir()] == ["big.yaml"]
