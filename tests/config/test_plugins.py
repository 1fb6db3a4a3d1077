"""Loading drivers from distributions that are really installed, on a path of their own."""

import json
import sys

import pytest

from nodeyard.config import driver_facts, plugins
from nodeyard.config.errors import ConfigError
from nodeyard.config.loading import load_config
from nodeyard.config.plugins import PluginError, load_driver
from tests.support.distributions import install
from tests.support.processes import eventually, nodeyard

SECRETIVE = """
from nodeyard.sdk import Options, Secret
from nodeyard_fake import FakeDriver

class Launcher(FakeDriver.launcher):
    def list_instances(self):
        password = self.driver.options.password.get_secret_value()
        self.context.log.warning("logging in with %s", password)
        raise OSError(f"the login with {password} failed")

class WithPassword(FakeDriver.provider_options):
    password: Secret

class Driver(FakeDriver):
    provider_options = WithPassword
    launcher = Launcher
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    yield site
    for file in site.glob("*.py"):
        sys.modules.pop(file.stem, None)


def test_only_the_drivers_that_the_config_names_are_imported(site, tmp_path):
    install(site, "used", "from nodeyard_fake import FakeDriver as Driver")
    install(site, "unused", "raise SystemExit('imported')")
    (tmp_path / "c.yaml").write_text("providers: {p: {driver: used}}")
    assert load_config(tmp_path / "c.yaml").providers["p"].driver.__name__ == "FakeDriver"
    assert "nodeyard_unused" not in sys.modules


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (
            "import cloud_library",
            "cannot be imported: ModuleNotFoundError: No module named 'cloud_",
        ),
        ("raise SystemExit('no')", "cannot be imported: SystemExit: no"),
        ("assert False, 'no'", "cannot be imported: AssertionError: no"),
        ("Driver = 1", "must name a subclass of nodeyard.sdk.Driver"),
        (
            "class Driver(Fake): api_version = 2",
            "is 2, and this Nodeyard takes 1; upgrade nodeyard",
        ),
        ("class Driver(Fake): deleter = None", "its `deleter` must be a subclass of NodeDeleter"),
        ("class Driver(Fake): launcher = sdk.NodeLauncher", "lacks launch, list_instances"),
    ],
)
def test_a_driver_that_cannot_be_used_is_named_with_its_distribution_and_cause(site, source, cause):
    install(
        site,
        "bad",
        f"from nodeyard import sdk\nfrom nodeyard_fake import FakeDriver as Fake\n{source}",
    )
    with pytest.raises(PluginError) as error:
        load_driver("bad")
    assert str(error.value).startswith("the driver 'bad' of nodeyard-bad 1.2 ")
    assert cause in str(error.value)


@pytest.mark.parametrize(
    "content",
    [b"hunter2", b"hunter2\r\n", b"\xef\xbb\xbfhunter2\n", "hunter2\r\n".encode("utf-16")],
)
def test_a_secret_can_come_from_a_file(site, tmp_path, content):
    install(site, "secretive", SECRETIVE)
    path = tmp_path / "c.yaml"
    path.write_text("providers:\n p:\n  driver: secretive\n  options: {password: {file: secret}}")
    with pytest.raises(ConfigError, match=r":4: .*cannot read .*secret: No such file"):
        load_config(path)
    (tmp_path / "secret").write_bytes(content)
    assert load_config(path).providers["p"].options.password.get_secret_value() == "hunter2"


def test_a_secret_reaches_no_log_answer_or_store(site, yard):
    install(site, "secretive", SECRETIVE)
    env = {"PYTHONPATH": str(site), "PASSWORD": "hunter2"}
    yard.configure({"p": {"driver": "secretive", "options": {"password": "${PASSWORD}"}}}).start(
        env
    )
    status = eventually(lambda: (found := yard.client.status()).alarms and found)

    assert status.providers[0].reason.endswith("OSError: the login with *** failed")
    eventually(lambda: "logging in with ***" in yard.log)
    checked = nodeyard("config", "check", yard.config, "--json", env=env).stdout
    stored = b"".join(file.read_bytes() for file in yard.state_dir.glob("nodeyard.db*"))
    assert "hunter2" not in yard.log + json.dumps(status.json) + checked + stored.decode("latin-1")


GOOD = "from nodeyard_fake import FakeDriver as Driver"
EXTRA = "Provides-Extra: cloud\nRequires-Dist: cloud-library>=1; extra == 'cloud'\n"


def test_a_missing_extra_is_named_with_its_cure(site):
    install(site, "lazy", GOOD, metadata=EXTRA, extras=" [cloud]")
    install(site, "eager", "import cloud_library", metadata=EXTRA)
    with pytest.raises(PluginError, match=r"1\.2 needs cloud-library; .*'nodeyard-lazy\[cloud\]'"):
        load_driver("lazy")
    with pytest.raises(
        PluginError, match=r"No module named 'cloud_library'; .*'nodeyard-eager\[cloud\]'"
    ):
        load_driver("eager")


def test_bad_drivers_are_listed_with_their_causes_and_harm_nobody_until_configured(site, yard):
    install(site, "good", f"print('noise'); {GOOD}")
    install(site, "crashes", "import os; os._exit(3)")
    install(site, "old", f"{GOOD}\nclass Driver(Driver): api_version = 0")
    for distribution in ("one", "two"):
        install(site, "twin", GOOD, distribution=distribution)
    env = {"PYTHONPATH": str(site)}

    items = json.loads(nodeyard("driver", "list", "--json", env=env).stdout)["items"]
    found = {(each["name"], each["distribution"]): each for each in items}
    good = found["good", "nodeyard-good"]
    placing = ["hosts", "migration", "groups"]
    assert (good["version"], good["capabilities"], good["problem"]) == (
        "1.2",
        ["quota", "side-resources", "zones", "console", "clusters", "images", *placing],
        None,
    )
    assert found["local", "nodeyard"]["capabilities"] == ["quota", "commands", "hosts"]
    assert "ends the process, with status 3" in found["crashes", "nodeyard-crashes"]["problem"]
    assert found["old", "nodeyard-old"]["problem"].endswith("takes 1; upgrade nodeyard-old")
    clash = "'twin' is taken by each of one 1.2, two 1.2; uninstall all but one"
    assert all(clash in found["twin", name]["problem"] for name in ("one", "two"))

    assert yard.fake().start(env).client.acquire("small").state == "active"
    yard.configure({"p": {"driver": "twin"}})
    assert clash in nodeyard("config", "check", yard.config, env=env, status=2).stderr


def test_an_import_that_hangs_is_given_up(site, monkeypatch):
    install(site, "hangs", "import threading; threading.Event().wait()")
    monkeypatch.setattr(driver_facts, "IMPORT_SECONDS", 0.5)
    point = plugins.installed_drivers()["hangs"][0]
    assert "importing it takes more than 0.5s" in driver_facts._ask_a_process(point)["problem"]
