"""Moto's server on loopback, as a stand-in for AWS.

What moto lacks is added here, in the forms of botocore's service models: errors, quotas, prices,
notices, a console with host keys, and the tags and disks of a registered AMI.
"""

import base64
import json
import logging
import os
import re
import threading
from contextlib import closing
from urllib.parse import parse_qsl

os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"

import boto3
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from nodeyard.sdk import Context
from nodeyard_aws.driver import AwsDriver
from nodeyard_aws.options import AwsLabel, AwsOptions

REGION = "us-east-1"
ZONES = ["us-east-1b", "us-east-1a"]


def ec2_error(status, code, message="a cause"):
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Response(f"<Response><Errors>{error}</Errors></Response>", status)


def _json(body, status=200):
    return Response(json.dumps(body), status, content_type="application/x-amz-json-1.1")


class StandIn:
    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._lock = threading.Lock()  # moto's backends are not thread-safe
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.backend = ec2_backends[DEFAULT_ACCOUNT_ID][REGION]
        self.ec2 = boto3.client("ec2", region_name=REGION, endpoint_url=self.url)
        self._types = {}
        self.reset()
        vpc = self.backend.create_vpc("10.0.0.0/16").id
        self.subnets = [
            self.backend.create_subnet(vpc, f"10.0.{n}.0/24", availability_zone=zone).id
            for n, zone in enumerate(ZONES)
        ]
        self.group = self.backend.create_security_group("ssh", "ssh", vpc_id=vpc).id
        self.ami = self.add_ami("stock-1")

    def reset(self):
        self.requests = []
        """The action and the parameters of each request."""
        self.refuse = lambda action, parameters: None
        """Returns a response to send in place of moto's."""
        self.quotas, self.prices, self.marked, self.host_keys = {}, {}, [], []
        self.page_size = None
        with self._lock:
            if ids := [each.id for each in self.instances()]:
                self.backend.terminate_instances(ids)
            self.backend.reservations.clear()

    def close(self):
        self.ec2.close()
        self._server.shutdown()
        self._server.server_close()

    def add_ami(self, name, **facts):
        ami = self.backend.register_image(name)
        self._make_bootable(ami, **facts)
        return ami.id

    def instances(self):
        return [each for each in self.backend.all_instances() if each.state != "terminated"]

    def sent(self, action):
        return [parameters for name, parameters in self.requests if name == action]

    def take_back(self, instance_id):
        with self._lock:
            self.backend.terminate_instances([instance_id])
            reason = self.backend.get_instance(instance_id).state_reason
            reason.code = "Server.SpotInstanceTermination"
            reason.message = f"{reason.code}: Spot instance termination"

    def options(self, **changes):
        return {"region": REGION, "endpoint": self.url, "subnets": self.subnets} | changes

    def label(self, **changes):
        sized = changes.keys() & {"cores", "memory"}
        return {"image": self.ami} | ({} if sized else {"instance-types": "m5.large"}) | changes

    def driver(self, directory, options=None, **label):
        """Return a driver with the one label `small`, for a `with` block."""
        labels = {"small": AwsLabel(**self.label(**label))}
        context = Context(provider="ec2", state_dir=directory)
        return closing(AwsDriver(AwsOptions(**self.options(**options or {})), labels, context))

    def _answer(self, environ, start_response):
        request = Request(environ)
        body, target = request.get_data(), request.headers.get("X-Amz-Target")
        if target:
            action, parameters = target.rpartition(".")[2], json.loads(body)
        elif request.path == "/":
            parameters = dict(parse_qsl(body.decode()))
            action = parameters.get("Action")
        else:
            action, parameters = f"{request.method} {request.path}", dict(request.headers)
        self.requests.append((action, parameters))
        with self._lock:
            own = getattr(self, f"_{action}", None)
            response = self.refuse(action, parameters) or (own and own(parameters))
            response = response or self._types.get(body)
            response = response or self._ask_moto(request, action, parameters, body)
            if action == "DescribeInstanceTypes" and response.status_code == 200:
                self._types[body] = response
        return response(environ, start_response)

    def _ask_moto(self, request, action, parameters, body):
        if action == "DescribeInstanceTypes":  # moto takes many seconds to list every size
            body = body.replace(b"%2A", b"%2A.large")
        if self.page_size:
            body = re.sub(rb"MaxResults=\d+", b"MaxResults=%d" % self.page_size, body)
        headers = {key: each for key, each in request.headers if key != "Content-Length"}
        again = Request.from_values(
            request.path, self.url, method=request.method, headers=headers, data=body
        )
        response = Response.from_app(self._moto, again.environ, buffered=True)
        if action == "DescribeInstances":  # every guest is the sshd on loopback
            response.data = re.sub(
                rb"(<(?:privateI|i)pAddress>)[\d.]+", rb"\g<1>127.0.0.1", response.data
            )
        return response

    def _make_bootable(self, ami, **facts):
        ami.root_device_type, ami.root_device_name = "ebs", "/dev/sda1"
        ami.architecture, ami.state = "x86_64", "available"
        for name, value in facts.items():
            setattr(ami, name, value)

    def _RegisterImage(self, given):
        if any(ami.name == given["Name"] for ami in self.backend.amis.values()):
            return ec2_error(400, "InvalidAMIName.Duplicate")
        ami = self.backend.register_image(given["Name"])
        self.backend.snapshots.pop(ami.ebs_snapshot.id)
        snapshot = self.backend.snapshots[given["BlockDeviceMapping.1.Ebs.SnapshotId"]]
        self._make_bootable(ami, ebs_snapshot=snapshot)
        ami.add_tags(tags_in(given, 1))
        return Response(f"<Response><imageId>{ami.id}</imageId></Response>")

    def _GetConsoleOutput(self, given):
        lines = ["-----BEGIN SSH HOST KEY KEYS-----", *self.host_keys]
        log = "\r\n".join([*lines, "-----END SSH HOST KEY KEYS-----", "login: "])
        return Response(
            f"<Response><output>{base64.b64encode(log.encode()).decode()}</output></Response>"
        )

    def _DescribeSpotInstanceRequests(self, given):
        status = "<code>marked-for-termination</code><updateTime>2030-01-01T00:00:00Z</updateTime>"
        items = "".join(
            f"<item><instanceId>{each}</instanceId><status>{status}</status></item>"
            for each in self.marked
        )
        return Response(
            f"<Response><spotInstanceRequestSet>{items}</spotInstanceRequestSet></Response>"
        )

    def _GetServiceQuota(self, given):
        if (value := self.quotas.get(given["QuotaCode"])) is None:
            return _json({"__type": "NoSuchResourceException", "Message": "no such quota"}, 400)
        return _json({"Quota": {"QuotaCode": given["QuotaCode"], "Value": value}})

    def _GetProducts(self, given):
        (name,) = (each["Value"] for each in given["Filters"] if each["Field"] == "instanceType")
        dimensions = {"a.b.c": {"unit": "Hrs", "pricePerUnit": {"USD": str(self.prices.get(name))}}}
        product = {"terms": {"OnDemand": {"a.b": {"priceDimensions": dimensions}}}}
        return _json({"PriceList": [json.dumps(product)] * (name in self.prices)})


def tags_in(parameters, number):
    """Return the tags of one of a request's TagSpecifications."""
    prefix = f"TagSpecification.{number}.Tag."
    keys = (key for key in parameters if key.startswith(prefix) and key.endswith(".Key"))
    return {parameters[key]: parameters[key.replace(".Key", ".Value")] for key in keys}
