"""The conformance kit, on the real control plane."""

import getpass
from contextlib import closing, suppress

import pytest
from openstack.proxy import Proxy

from nodeyard.sdk import DriverError
from nodeyard.testing import DriverConformance, configs
from nodeyard.testing.conformance import capabilities, commands, hosts
from nodeyard.testing.conformance.harness import Harness
from nodeyard.testing.conformance.runner import run_case
from nodeyard.testing.relay.exchanges import Fault
from nodeyard.testing.relay.traffic import Break, Step, Watch
from tests.support.openstack import AS_ADMIN, EVERYTHING, Project, console_with, provider, quota
from tests.support.sshd import Sshd, make_key

ADDRESSES = [f"127.30.0.{number}" for number in range(2, 15)]
PASSED = ("passed", None)


def outcome_of(case, section, tmp_path):
    with Harness(configs.load({"providers": {"p": section}}, tmp_path, {}), "p") as harness:
        result = run_case(harness, case)
    return result.outcome, result.detail


class TestServers(DriverConformance):
    """Five servers take two pages. They have no ports, which are slow to make here."""

    instances = 6
    intercept = "endpoints"

    @classmethod
    def setup_class(cls):
        """The lab must be up first."""

    @classmethod
    def teardown_class(cls):
        pass

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _opened_on_the_lab(cls, openstack_lab, openstack_projects):
        member, admin = openstack_projects
        services = ("identity", "compute", "image")
        endpoints = {each: Proxy.get_endpoint(member.service(each)) for each in services}
        cls.config = {"providers": {"p": provider(openstack_lab, options={"endpoints": endpoints})}}
        with quota(admin, member, "compute", instances=5):
            super().setup_class()
            yield
            super().teardown_class()


@pytest.fixture(scope="module")
def with_guests(openstack_lab, tmp_path_factory):
    """A provider on whose every address an sshd answers, as a stand-in for the guests."""
    directory = tmp_path_factory.mktemp("guests")
    sshd = Sshd(directory / "sshd", make_key(directory / "key"), ADDRESSES)
    with closing(Project(openstack_lab, "lab")) as owner, owner.undoing:
        owner.undoing.callback(sshd.stop)
        owner.network("guests", "127.30.0.0/28")
        label = {"networks": ["guests"], "user": getpass.getuser(), "ssh-port": sshd.port}
        label["metadata"] = {"lab-console": console_with(sshd.host_key)}
        options = {"identity-file": str(directory / "key")}
        # The keys go where this sshd looks for them.
        (sshd.directory / ".ssh").mkdir()
        (sshd.directory / ".ssh/authorized_keys").symlink_to(sshd.authorized_keys)
        yield provider(openstack_lab, {"small": label}, options, ready_check="driver")


@pytest.mark.parametrize("case", commands.CASES)
def test_the_cases_that_need_a_guest(with_guests, case, tmp_path):
    assert outcome_of(case, with_guests, tmp_path) == PASSED


@pytest.mark.parametrize("case", [capabilities.side_resources, capabilities.quota_counts_others])
def test_the_cases_that_need_side_resources(openstack_lab, project, case, tmp_path):
    assert outcome_of(case, provider(openstack_lab, {"small": EVERYTHING}), tmp_path) == PASSED


def test_a_failed_discovery_of_neutron_is_not_remembered(openstack_lab, project, tmp_path):
    url = project.service("network").get_endpoint().removesuffix("/").removesuffix("/v2.0")
    section = provider(openstack_lab, options={"endpoints": {"network": url}})
    config = configs.load({"providers": {"p": section}}, tmp_path, {})
    watch = Watch(planned=Break(Step("GET /", 1, False), Fault.FAIL, False))
    with Harness(config, "p", intercept="endpoints") as harness:
        with harness.traffic.watching(watch), suppress(DriverError):
            harness.driver.ports.all()
        assert watch.broken
        assert harness.driver.ports.on("no-such-server") == []


def test_the_cases_that_need_an_admin(openstack_lab, admin, tmp_path):
    """A migration is slow, and test_stacks.py has one."""
    others = (hosts.migration_arrives, hosts.group_is_shared)
    cases = [each for each in hosts.CASES if each not in others]
    section = provider(openstack_lab, options=AS_ADMIN)
    assert {outcome_of(case, section, tmp_path) for case in cases} == {PASSED}
