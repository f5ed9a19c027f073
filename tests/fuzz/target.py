"""A real server on a real API server, and what must hold of both whatever is sent."""

import json
import re
import socket
import time
from http.client import HTTPResponse
from xml.etree import ElementTree

from sandbox.eureka import instances, record
from tests.fuzz.inputs import NACOS, NATIVE, Request, as_bytes, as_form, escaped

BYSTANDERS = {"203.0.113.201", "203.0.113.202", "203.0.113.203"}
QUEUED = re.compile(rb"^pulsegate_write_queue_depth\S* (.+)", re.MULTILINE)


class Target:
    def __init__(self, server, ns):
        self.server, self.ns = server, ns
        self.own = f"/v1/namespaces/{ns.name}"

    def send(self, request, accept="application/json"):
        """By hand, as a client library would mend or refuse a bad URL."""
        method, target, body, content_type = request
        head = (
            f"{method} {target} HTTP/1.1\r\nHost: pulsegate\r\nAccept: {accept}\r\n"
            f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        port = self.server.nacos_port if target.startswith("/nacos") else self.server.port
        with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
            connection.sendall(head.encode(errors="surrogateescape") + body)
            with HTTPResponse(connection) as response:
                response.begin()
                return response.status, response.read()

    def do(self, *request, **options):
        status, body = self.send(Request(*request), **options)
        assert status < 300, (request, body)
        return body

    def get(self, target):
        return json.loads(self.do("GET", target))

    def populate(self):
        native, eureka, nacos = sorted(BYSTANDERS)
        spec = NATIVE | {"service": "bystander", "address": native, "instanceId": native}
        self.do("PUT", f"{self.own}/instances/bystander", as_bytes(spec))
        for sent in (record(eureka, "BYSTANDER", ipAddr=eureka), record("one")):
            self.do("POST", f"/eureka/apps/{sent['app']}", as_bytes({"instance": sent}))
        for sent in (
            {"serviceName": "bystander", "ip": nacos, "instanceId": nacos},
            {"serviceName": "orders", "instanceId": "two"},
        ):
            self.do("POST", f"/nacos/v1/ns/instance?{as_form(NACOS | sent)}")

    def check_eureka(self):
        listed = instances(self.get("/eureka/apps")).values()
        assert {each["ipAddr"] for each in listed} >= BYSTANDERS
        in_xml = ElementTree.fromstring(self.do("GET", "/eureka/apps", accept="application/xml"))
        assert {each.text for each in in_xml.iter("ipAddr")} >= BYSTANDERS

    def check_stored(self):
        """The writer rests only once each object reads back equal to what is in memory."""
        deadline = time.monotonic() + 30
        while any(map(float, QUEUED.findall(self.do("GET", "/metrics")))):
            assert time.monotonic() < deadline, "something cannot be stored"
            time.sleep(0.005)

    def withstand(self, request):
        """Returns the status."""
        try:
            status, body = self.send(request)
            assert status < 500, body
            if status < 300 and request.method != "GET":
                # Before the next case takes its place.
                self.check_stored()
                self.check_eureka()
        except Exception as error:
            error.add_note(f"after {request!a:.5000}")
            raise
        return status

    async def withstand_all(self, requests):
        assert min(map(self.withstand, requests)) < 300, "all were refused, which proves little"
        await self.check()

    async def check(self):
        self.check_eureka()
        self.get("/eureka/apps/delta")
        ElementTree.fromstring(self.do("GET", "/eureka/apps/delta", accept="application/xml"))
        native = self.get(f"{self.own}/services/bystander")["instances"]
        assert {each["address"] for each in native} == BYSTANDERS
        nacos = self.get("/nacos/v1/ns/instance/list?serviceName=bystander")["hosts"]
        assert {each["ip"] for each in nacos} == BYSTANDERS
        for service in self.get("/nacos/v1/ns/service/list?pageSize=100000")["doms"]:
            self.get(f"{self.own}/services/{escaped(service)}")
            for root in ("v1/ns", "v2/ns", "v3/client/ns"):
                name = escaped(f"DEFAULT_GROUP@@{service}")
                self.get(f"/nacos/{root}/instance/list?serviceName={name}")

        self.check_stored()
        stored = (await self.ns.find(self.ns.instances))["items"]
        assert "InvalidSpec" not in str([each.get("status") for each in stored])
        pages = [f"instance={each['metadata']['name']}" for each in stored]
        for page in ("", "q=", *pages):
            request = Request("GET", f"/?namespace={self.ns.name}&{page}")
            status, body = self.send(request, "text/html")
            # One with a short lease may have gone meanwhile.
            assert status == 200 or (status == 404 and page in pages)
            assert "</html>" in body.decode()
