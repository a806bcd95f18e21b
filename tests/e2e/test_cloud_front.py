import http.client
import json
import secrets
import socket

import pytest
from botocore.exceptions import ClientError

from hyperpod.sandbox.cloud.workshop import build_workshop


def connect(sandbox):
    return http.client.HTTPConnection(sandbox.url.removeprefix("http://"))


@pytest.mark.parametrize(
    ("method", "target"), [("CONNECT", "elsewhere.invalid:443"), ("GET", "http://elsewhere.invalid/")]
)
def test_as_a_proxy_it_refuses_every_other_host(sandbox, method, target):
    connection = connect(sandbox)
    connection.request(method, target)
    assert connection.getresponse().status == 403
    connection.close()


@pytest.mark.parametrize(("point", "created"), [("CreateTopic", False), ("CreateTopic:reply", True)])
def test_a_caller_that_dies_at_a_hold_has_had_its_effect_only_if_held_at_the_reply(sandbox, point, created):
    name, connection = f"t{secrets.token_hex(4)}", connect(sandbox)
    sandbox.faults(scope=name, hold=[point])
    headers = {"Authorization": f"AWS4-HMAC-SHA256 Credential={name}/20270101/us-west-2/sns/aws4_request, Signature=0"}
    headers["Content-Type"] = "application/x-www-form-urlencoded"
    connection.request("POST", "/", f"Action=CreateTopic&Version=2010-03-31&Name={name}", headers)
    held = {"point": point, "scope": name}
    sandbox.wait_for(lambda: held in sandbox.control("held"))
    connection.sock.shutdown(socket.SHUT_WR)
    assert connection.sock.recv(1) == b""  # the server has seen it go
    connection.close()
    sandbox.faults(scope=name, hold=None)
    sandbox.wait_for(lambda: held not in sandbox.control("held"))
    assert (name in json.dumps(sandbox.client("sns").list_topics()["Topics"])) == created


def test_a_nat_gateway_holds_its_address_and_subnet_until_it_is_deleted(sandbox):
    ec2, shop = sandbox.client("ec2"), build_workshop(sandbox.client, f"w{secrets.token_hex(4)}")
    address = ec2.allocate_address(Domain="vpc")["AllocationId"]
    gateway = ec2.create_nat_gateway(SubnetId=shop.subnet, AllocationId=address)["NatGateway"]["NatGatewayId"]
    found = ec2.describe_network_interfaces(Filters=[{"Name": "subnet-id", "Values": [shop.subnet]}])
    assert [interface["InterfaceType"] for interface in found["NetworkInterfaces"]] == ["nat_gateway"]
    with pytest.raises(ClientError, match="InUse"):
        ec2.release_address(AllocationId=address)
    ec2.delete_nat_gateway(NatGatewayId=gateway)
    ec2.release_address(AllocationId=address)
    ec2.delete_subnet(SubnetId=shop.subnet)
