"""The cluster as a manager sees it."""

from tests.lab.kubernetes.cluster import Place, controller
from tests.lab.kubernetes.provider import Provider
from tests.support.processes import eventually

NEVER_STARTS = {"image": "localhost/absent:1"}


def single(name, container=NEVER_STARTS, **rest):
    """The pod NAME-0. Unless it has to run it does not, which is quicker."""
    return controller("StatefulSet", name, container, **rest)


def has(listed, condition, status="True"):
    conditions = listed["status"].get("conditions", ())
    return any((each["type"], each["status"]) == (condition, status) for each in conditions)


def has_status(budget):
    return "observedGeneration" in budget["status"]


class Scene(Place):
    """A namespace, and a manager that looks at the cluster."""

    def __init__(self, kubectl, directory):
        super().__init__(kubectl, directory)
        self.scaler = self.enter_context(Provider(directory, self.manager())).scaler

    def look(self):
        """Return the hosts and this namespace's workloads, both by name."""
        survey = self.scaler.survey()
        assert not survey.failure
        self.waiting = {each.id.partition("/")[2] for each in survey.waiting}
        self.hosts = {host.name: host for host in survey.hosts.values()}
        prefix = f"{self.name}/"
        return {
            each.id.removeprefix(prefix): each
            for each in self.scaler.list_workloads()
            if each.id.startswith(prefix)
        }

    def listed(self, kind="pods"):
        items = self.kubectl.get("-n", self.name, kind)["items"]
        return {each["metadata"]["name"]: each for each in items}

    def await_pods(self, condition, count):
        eventually(lambda: sum(has(each, condition) for each in self.listed().values()) == count)

    def protect(self, *budgets):
        """Make these once their pods are ready: a pod that changes updates only one of its own."""
        self.create(*budgets)
        eventually(lambda: all(has_status(each) for each in self.listed("pdb").values()))

    def names(self, ids):
        return {name for name, host in self.hosts.items() if ids is None or host.id in ids}
