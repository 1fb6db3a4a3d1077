"""The lab's cluster as an administrator sees it, by way of kubectl and not of our driver."""

import itertools
import json
import re
import secrets
import subprocess
from contextlib import ExitStack

from ruamel.yaml import YAML

from tests.lab.kubernetes.provider import Provider
from tests.support.processes import PATIENCE, ROOT, eventually

PAGE = ROOT / "docs/providers/kubernetes.md"
IMAGE = "localhost/busybox:lab"
POD = {"image": IMAGE, "image-pull-policy": "Never"}
SMALL = POD | {"cores": 0.05, "max-cores": 1, "memory": "32MiB"}
NAMESPACE = {"kind": "namespace", "cores": 1, "memory": "256MiB"}
_NUMBERS = itertools.count(50)  # clear of those that other tests start


def pod(name, container=None, **spec):
    main = {"name": "main", "image": IMAGE, "imagePullPolicy": "Never"} | (container or {})
    spec = {"containers": [main], "terminationGracePeriodSeconds": 1} | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def thing(version, kind, name, **spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def controller(kind, name, container=None, annotations=None, replicas=1, **spec):
    """A Deployment or the like, whose pods have the label `app: NAME`."""
    metadata = {"labels": {"app": name}, "annotations": annotations}
    template = {"metadata": metadata, "spec": pod(name, container, **spec)["spec"]}
    count = {} if kind == "DaemonSet" else {"replicas": replicas}
    selector = {"matchLabels": {"app": name}}
    return thing("apps/v1", kind, name, selector=selector, template=template, **count)


def budget(name, app, **spec):
    selector = {"selector": {"matchLabels": {"app": app}}}
    return thing("policy/v1", "PodDisruptionBudget", name, **selector | spec)


class Kubectl:
    def __init__(self, lab, kubeconfig=None):
        self.lab = lab
        self.kubeconfig = kubeconfig or lab.directory / "kubeconfig"

    def argv(self, *arguments):
        program = self.lab.directory / "tools/bin/kubectl"
        cache = self.lab.directory / "cluster/cache"
        return [program, "--kubeconfig", self.kubeconfig, "--cache-dir", cache, *arguments]

    def attempt(self, *arguments, manifest=None):
        return subprocess.run(
            self.argv(*arguments),
            input=manifest if isinstance(manifest, str) else json.dumps(manifest),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def __call__(self, *arguments, **how):
        done = self.attempt(*arguments, **how)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def refusal(self, *arguments, **how):
        done = self.attempt(*arguments, **how)
        assert done.returncode, f"kubectl {arguments} was allowed"
        return done.stderr

    def get(self, *arguments):
        return json.loads(self("get", "-o", "json", *arguments))

    def names(self, *arguments):
        return [each["metadata"]["name"] for each in self.get(*arguments)["items"]]

    def settings(self):
        return YAML(typ="safe").load(self.kubeconfig)

    def write_kubeconfig(self, path, user=None, **cluster):
        """Save the kubeconfig with another user, or other facts about the cluster."""
        settings = self.settings()
        settings["clusters"][0]["cluster"] |= cluster
        settings["users"][0]["user"] = user or settings["users"][0]["user"]
        path.write_text(json.dumps(settings))
        return path


class Place(ExitStack):
    """A namespace of a test's own."""

    def __init__(self, kubectl, directory):
        super().__init__()
        self.kubectl, self.directory = kubectl, directory
        self.name = f"test-{secrets.token_hex(4)}"
        kubectl("create", "namespace", self.name)
        self.callback(kubectl, "delete", "namespace", "--wait=false", self.name)
        eventually(lambda: kubectl.names("-n", self.name, "serviceaccounts"))

    def create(self, *manifests):
        whole = {"apiVersion": "v1", "kind": "List", "items": manifests}
        self.kubectl("-n", self.name, "create", "-f", "-", manifest=whole)

    def quota(self, name, hard, **spec):
        """Make a quota, and wait until it bites."""
        head = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}}
        self.create(head | {"spec": {"hard": hard} | spec})
        eventually(lambda: self.kubectl.get("-n", self.name, "quota", name)["status"].get("used"))

    def pods(self):
        return self.kubectl.names("-n", self.name, "pods")

    def section(self, labels, options=None, **settings):
        """A provider, for a config."""
        options = {"kubeconfig": str(self.kubectl.kubeconfig), "namespace": self.name} | (
            options or {}
        )
        quick = {"poll-interval": "0.2s", "idle-poll-interval": "1s"}
        return {"driver": "kubernetes", "options": options, "labels": labels} | quick | settings

    def manager(self):
        """A provider that is only a manager, with only a manager's rights."""
        return self.section({}, {"kubeconfig": least_rights(self, "manager"), "namespace": None})

    def placing(self):
        """The options of a provider with an inventory, and only the rights that it needs."""
        least_rights(self, "pods")
        return {"kubeconfig": least_rights(self, "inventory"), "inventory": True}

    def provider(self, options=None, **labels):
        return self.enter_context(Provider(self.directory, self.section(labels, options)))


def least_rights(place, kind):
    """Apply the manifest that the docs link to, and return its account's kubeconfig."""
    (link,) = re.findall(rf"\]\((\S+/{kind}\.yaml)\)", PAGE.read_text())
    manifest = (PAGE.parent / link).read_text().replace("namespace: ci", f"namespace: {place.name}")
    place.kubectl("apply", "-f", "-", manifest=manifest)
    token = place.kubectl("-n", place.name, "create", "token", "nodeyard").strip()
    return str(place.kubectl.write_kubeconfig(place.directory / "kubeconfig", {"token": token}))


class Host:
    """One more node of the lab, which takes no pod but those of `label`."""

    def __init__(self, kubectl):
        self._lab, self._number = kubectl.lab, str(next(_NUMBERS))
        self.name = f"node-{self._number}"
        self.label = POD | {"pod-spec": {"nodeName": self.name}}
        self._lab.run("start-node", self._number)

    def stop(self):
        self._lab.run("stop-node", self._number)
