import ast

import pytest

from nodeyard import scaffold
from nodeyard.config.loading import load_config
from nodeyard.testing import configs
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.runner import run_all
from nodeyard_fake import FakeDriver
from tests.support.docs import blocks_of
from tests.support.processes import nodeyard

pytestmark = pytest.mark.slow


def test_the_smallest_driver_in_the_docs_is_the_generated_one_and_passes_the_kit(tmp_path):
    source = blocks_of("docs/writing-drivers/tutorial.md", "python")[0]
    folder, _ = scaffold.write_package("acme", tmp_path)
    assert (folder / "src/nodeyard_acme/__init__.py").read_text() == source
    assert len(source.splitlines()) <= 40
    assert sum(isinstance(node, ast.FunctionDef) for node in ast.walk(ast.parse(source))) == 3

    module = {}
    exec(source, module)
    section = {"driver": "acme", "labels": {"small": {}}}
    config = configs.load({"providers": {"p": section}}, tmp_path, {"acme": module["AcmeDriver"]})
    with Harness(config, "p") as harness:
        outcomes = [result.outcome for result in run_all(harness)]
    assert (outcomes.count("passed"), outcomes.count("failed")) == (20, 0)


@pytest.mark.parametrize("name", ["my-cloud", "my_cloud", "x9", "true", "class"])
def test_any_valid_name_gives_a_package_that_parses(tmp_path, name):
    folder, files = scaffold.write_package(name, tmp_path)
    assert folder.name == f"nodeyard-{name}"
    for file in files:
        if file.endswith(".py"):
            ast.parse((folder / file).read_text())
    config = load_config(folder / "nodeyard.yaml", find_driver=lambda _: FakeDriver)
    assert config.providers["example"].settings.driver == name


def test_a_bad_or_taken_name_is_refused_and_an_existing_folder_is_left_alone(tmp_path):
    (tmp_path / "nodeyard-mine").mkdir()
    for name, status, cause in [
        ("../Up", 2, "cannot be a driver's name"),
        ("fake", 2, "is taken by nodeyard"),
        ("mine", 1, "nodeyard-mine is already there"),
    ]:
        assert cause in nodeyard("driver", "new", name, cwd=tmp_path, status=status).stderr
    assert [path.name for path in tmp_path.rglob("*")] == ["nodeyard-mine"]
