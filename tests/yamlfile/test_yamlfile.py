import json
import random
import re
from importlib.resources import files

import pytest

from hyperpod.config.identity import read_identity
from hyperpod.config.load import cluster_schema
from hyperpod.errors import FindingsError, HyperPodError
from hyperpod.jobs.files import pipeline_schema, sweep_schema
from hyperpod.yamlfile.document import dump_yaml, parse_document, read_checked, read_document
from hyperpod.yamlfile.text import MAX_BYTES

TEXT, NUMBER, SWITCH = {"type": "string"}, {"type": "number"}, {"type": "boolean"}
TEXTS = {"type": ["string", "array"], "items": TEXT}


def value(text, schema):
    return parse_document(f"a: {text}", "f", schema and {"properties": {"a": schema}}).data["a"]


@pytest.mark.parametrize("text", ["no", "1e3", "08", "010", "12:00:00", "3.10", "0x1f", "1_000", "2024-01-02", ".inf"])
@pytest.mark.parametrize("schema", [TEXT, TEXTS])
def test_a_trap_stays_as_typed_where_text_is_allowed(text, schema):
    assert value(text, schema) == text


@pytest.mark.parametrize(
    ("text", "schema", "meaning"),
    [
        ("2", TEXT, "2"),
        ("true", TEXT, "true"),
        ("2", TEXTS, "2"),
        ("2", {"enum": ["2"]}, "2"),
        ("1e3", NUMBER, 1000.0),
        ("1e999", NUMBER, "1e999"),
        ("010", NUMBER, "010"),
        ("12:00", NUMBER, "12:00"),
        ("'2'", NUMBER, "2"),
        ("No", SWITCH, False),
        ("no", None, "no"),
        ("True", None, True),
        ("1e-4", None, 0.0001),
        ("", TEXT, None),
        ("[1, no]", TEXTS, ["1", "no"]),
        ("{no: 1}", {"additionalProperties": TEXT}, {"no": "1"}),
    ],
)
def test_the_schema_decides_what_a_bare_value_means(text, schema, meaning):
    assert repr(value(text, schema)) == repr(meaning)


CLEAN = "a:\n  - b: 1\n    c: |\n      one \\\n      two\n"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN[:-1],
        f"\n\t\n---\n{CLEAN}\n---\n",
    ],
)
def test_how_a_file_was_saved_changes_nothing(tmp_path, saved):
    (tmp_path / "f").write_bytes(saved.encode())
    assert read_document(tmp_path / "f").data == {"a": [{"b": 1, "c": "one \\\ntwo\n"}]}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b"a: 1\nb: 2\na: 3\n", 3, "given twice, here and on line 1"),
        (b"a:\n\tb: 1\n", 2, "tab"),
        (b"a: 1\nb: 'open\nc: 2\n", 2, "not valid YAML"),
        ("a:\xa01\nb: 2\n".encode(), 1, "for a space"),
        (b"```yaml\na: 1\n```\n", 1, "Markdown"),
        (b"a: 1\n---\nb: 2\n", 3, "second YAML document"),
        (b"a: !!python/object:os.system x\n", 1, "tag"),
        (b"a: &x [*x]\n", 1, "no finished &x"),
        (b"a: {{ name }}\n", 1, "braces"),
        (b"a: 1\nb: caf\xe9\n", 2, "UTF-8"),
        ("a: 1\n".encode("utf-16"), 1, "UTF-8"),
        (b"a: 1\nb: \x00\n", 2, "control character"),
        (b"[" * 100_000, 1, "nested more than 50"),
        (BOMB.encode(), 6, "more than 200,000 values"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_what_cannot_be_read_is_refused_with_its_line(tmp_path, content, line, cause):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(FindingsError, match=f"f:{line}: error: .*{cause}"):
        read_checked(tmp_path / "f", {})


def test_a_huge_file_is_refused_unread(tmp_path):
    (tmp_path / "f").write_bytes(b"#" * (MAX_BYTES + 1))
    with pytest.raises(FindingsError, match="larger than 4 MiB"):
        read_document(tmp_path / "f")


def test_a_merged_key_yields_to_the_mappings_own():
    data = parse_document("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}\n", "f").data
    assert data["b"] == {"x": 1, "y": 3}


def test_only_the_meant_branch_of_a_choice_is_reported(tmp_path):
    schema = {"items": {"type": ["string", "object"], "properties": {"nodes": NUMBER}}}
    (tmp_path / "f").write_text("- fine\n- nodes: many\n- [x]\n")
    with pytest.raises(FindingsError) as raised:
        read_checked(tmp_path / "f", schema)
    assert [finding.message for finding in raised.value.findings] == [
        "[1].nodes must be a number: it is 'many'",
        "[2] must be text or keys with values: it is a list of 1",
    ]


def test_our_schemas_use_only_what_the_reader_follows():
    recipe = json.loads(files("hyperpod.recipes").joinpath("recipe.schema.json").read_bytes())
    text = json.dumps([cluster_schema(), sweep_schema(), pipeline_schema(), recipe])
    assert not re.findall(r'"(anyOf|oneOf|allOf|patternProperties|exclusiveMaximum)"', text)
    assert not re.findall(r'"type": \[[^]]*"(integer|number|boolean)"', text)


def test_what_is_dumped_reads_back_the_same():
    draw = random.Random(1)
    pieces = [
        "no",
        "1e3",
        "08",
        "null",
        "~",
        "true",
        "1",
        ".5",
        ": ",
        " #",
        "'",
        '"',
        "\n",
        " ",
        "é",
        "-",
        "*",
        "<<",
        "\t",
    ]
    for _ in range(200):
        key, text = ("".join(draw.choices(pieces, k=draw.randint(1, 3))) for _ in range(2))
        data = {key: [text, 3, 1e-5, False, None]}
        assert parse_document(dump_yaml(data), "f").data == data


def test_identity_survives_other_mistakes_but_not_two_names(tmp_path):
    file = tmp_path / "cluster.yaml"
    file.write_text("name: 007\nregion: us-west-2\ngruops: {name: a, name: b}\n")
    assert read_identity(file) == ("007", "us-west-2")
    file.write_text("name: a\nregion: us-west-2\nname: b\n")
    with pytest.raises(FindingsError, match="given twice"):
        read_identity(file)
    with pytest.raises(HyperPodError, match="hp init"):
        read_identity(tmp_path / "absent.yaml")
