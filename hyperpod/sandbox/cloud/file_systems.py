"""FSx for Lustre's file systems. Each is the folder fsx/<id> of the sandbox."""

import secrets
import shutil
import time
from collections.abc import Callable

from hyperpod.aws.session import tag_list, tag_values
from hyperpod.names import CLUSTER_TAG
from hyperpod.sandbox.cloud import network
from hyperpod.sandbox.cloud.calls import ACCOUNT, AwsError, Call, Json, page
from hyperpod.sandbox.cloud.state import Cloud, Service
from hyperpod.sandbox.lustre import Links

_THROUGHPUTS = {"PERSISTENT_1": (50, 100, 200), "PERSISTENT_2": (125, 250, 500, 1000)}
_DEFAULTS = {"DeploymentType": "SCRATCH_1", "DataCompressionType": "NONE", "WeeklyMaintenanceStartTime": "1:00:00"}


def bad_request(message: str) -> AwsError:
    return AwsError("BadRequest", message)


class FileSystems(Service):
    def __init__(self, cloud: Cloud) -> None:
        super().__init__(cloud)
        self._tokens: dict[str, tuple[Json, Json]] = {}

    def _once(self, call: Call, create: Callable[[Call], Json]) -> Json:
        """A request that is sent again with its ClientRequestToken gets what the first one made."""
        token = call.params.get("ClientRequestToken") or secrets.token_hex()
        if token not in self._tokens:
            self._tokens[token] = call.params, create(call)
        params, made = self._tokens[token]
        if params != call.params:
            raise AwsError("IncompatibleParameterError", "The client request token was used with other parameters.")
        return made

    def create_file_system(self, call: Call) -> Json:
        return {"FileSystem": self._once(call, self._create_file_system)}

    def _create_file_system(self, call: Call) -> Json:
        params, name = call.params, f"fs-0{secrets.token_hex(8)}"
        lustre = _DEFAULTS | params.get("LustreConfiguration", {}) | {"MountName": name[-8:]}
        if params["FileSystemType"] != "LUSTRE" or len(params["SubnetIds"]) != 1:
            raise bad_request("The sandbox has only Lustre file systems, and those take exactly one subnet.")
        newest = "2.15" if "MetadataConfiguration" in lustre else "2.12"
        version = params.get("FileSystemTypeVersion", newest if lustre["DeploymentType"] == "PERSISTENT_2" else "2.10")
        _check_shape(params.get("StorageCapacity", 0), lustre, version)
        subnet, ids = network.find_subnet(call.region, params["SubnetIds"][0]), params.get("SecurityGroupIds", [])
        groups = network.find_groups(call.region, ids, subnet) if subnet else None
        if groups is None:
            raise AwsError("InvalidNetworkSettings", "The subnet or a security group does not exist in this VPC.")
        if groups and not network.allows_lustre(groups, subnet):
            message = "The provided security groups do not permit Lustre LNET network traffic on port 988."
            raise AwsError("InvalidNetworkSettings", message)
        self.cloud.file_systems[name] = file_system = {
            "FileSystemId": name,
            "FileSystemType": "LUSTRE",
            "FileSystemTypeVersion": version,
            "ResourceARN": call.arn(f"file-system/{name}"),
            "OwnerId": ACCOUNT,
            "CreationTime": time.time(),
            "Lifecycle": "CREATING",
            "StorageCapacity": params["StorageCapacity"],
            "StorageType": params.get("StorageType", "SSD"),
            "VpcId": subnet.vpc_id,
            "SubnetIds": params["SubnetIds"],
            "NetworkInterfaceIds": [network.add_interface(subnet, ids, f"[Do not detach or untag] Amazon FSx {name}")],
            "DNSName": f"{name}.fsx.{call.region}.amazonaws.com",
            "LustreConfiguration": lustre,
            "Tags": params.get("Tags", []),
        }
        self.cloud.owners[name] = tag_values(file_system["Tags"]).get(CLUSTER_TAG, "")
        self.cloud.links[name] = Links(self.cloud.folder, lambda: self.cloud.s3_client)
        self.cloud.later(self._become_available, call, file_system)
        return file_system

    def _become_available(self, call: Call, file_system: Json) -> None:
        self.cloud.stay("fsx:CREATING", call)
        if message := self.cloud.faults.get("fail_fsx", call):
            with self.cloud.lock:
                file_system |= {"Lifecycle": "FAILED", "FailureDetails": {"Message": message}}
            return
        mount_name = file_system["LustreConfiguration"]["MountName"]
        self.cloud.fleet.serve_file_system(file_system["FileSystemId"], file_system["DNSName"], mount_name)
        file_system["Lifecycle"] = "AVAILABLE"

    def describe_file_systems(self, call: Call) -> Json:
        ids = call.params.get("FileSystemIds")
        found = [self._file_system(call, name) for name in ids] if ids else in_region(call, self.cloud.file_systems)
        return page(call, "FileSystems", found)

    def update_file_system(self, call: Call) -> Json:
        file_system = self._file_system(call, call.params["FileSystemId"], "AVAILABLE")
        changes = {key: call.params[key] for key in ("StorageCapacity", "FileSystemTypeVersion") if key in call.params}
        for key, value in changes.items():
            if value < file_system[key]:
                raise bad_request(f"{key} cannot be lowered from {file_system[key]} to {value}.")
        asked = call.params.get("LustreConfiguration", {})
        updated = file_system | changes | {"LustreConfiguration": file_system["LustreConfiguration"] | asked}
        _check_shape(updated["StorageCapacity"], updated["LustreConfiguration"], updated["FileSystemTypeVersion"])
        action = {"AdministrativeActionType": "FILE_SYSTEM_UPDATE", "Status": "COMPLETED", "RequestTime": time.time()}
        file_system |= updated | {"AdministrativeActions": [action | {"TargetFileSystemValues": changes}]}
        return {"FileSystem": file_system}

    def delete_file_system(self, call: Call) -> Json:
        name = call.params["FileSystemId"]
        file_system = self._file_system(call, name, "AVAILABLE", "FAILED", "DELETING")
        if any(link["FileSystemId"] == name for link in self.cloud.associations.values()):
            raise bad_request(f"The file system {name} has data repository associations. Delete them first.")
        if file_system["Lifecycle"] != "DELETING":
            file_system["Lifecycle"] = "DELETING"
            self.cloud.later(self._vanish, call, name)
        return {"FileSystemId": name, "Lifecycle": "DELETING"}

    def _vanish(self, call: Call, name: str) -> None:
        self.cloud.stay("fsx:DELETING", call)
        self.cloud.fleet.drop_file_system(name)
        shutil.rmtree(self.cloud.folder / "fsx" / name, ignore_errors=True)
        with self.cloud.lock:
            del self.cloud.links[name]
            network.remove_interfaces(call.region, self.cloud.file_systems.pop(name)["NetworkInterfaceIds"])

    def list_tags_for_resource(self, call: Call) -> Json:
        return page(call, "Tags", self._tagged(call)["Tags"])

    def tag_resource(self, call: Call) -> Json:
        resource = self._tagged(call)
        resource["Tags"] = tag_list(tag_values(resource["Tags"] + call.params["Tags"]))
        return {}

    def untag_resource(self, call: Call) -> Json:
        resource = self._tagged(call)
        resource["Tags"] = [tag for tag in resource["Tags"] if tag["Key"] not in call.params["TagKeys"]]
        return {}

    def _tagged(self, call: Call) -> Json:
        arn = call.params["ResourceARN"]
        if resource := (self.cloud.file_systems | self.cloud.associations).get(arn.rpartition("/")[2]):
            return resource
        raise AwsError("ResourceNotFound", f"The resource {arn} does not exist.")

    def _file_system(self, call: Call, name: str, *states: str) -> Json:
        file_system = self.cloud.file_systems.get(name)
        if file_system is None or file_system not in in_region(call, self.cloud.file_systems):
            raise AwsError("FileSystemNotFound", f"File system '{name}' does not exist.")
        if states and file_system["Lifecycle"] not in states:
            raise bad_request(f"{call.operation} is not allowed while {name} is {file_system['Lifecycle']}.")
        return file_system


def in_region(call: Call, resources: dict[str, Json]) -> list[Json]:
    return [resource for resource in resources.values() if resource["ResourceARN"].split(":")[3] == call.region]


def _check_shape(size: int, lustre: Json, version: str) -> None:
    deployment, throughput = lustre["DeploymentType"], lustre.get("PerUnitStorageThroughput")
    step = 3600 if deployment == "SCRATCH_1" else 2400
    if size not in (1200, 2400) and (size <= 0 or size % step):
        raise bad_request(f"Invalid storage capacity {size}: {deployment} takes 1200, 2400 or a multiple of {step}.")
    if throughput not in _THROUGHPUTS.get(deployment, (None,)):
        raise bad_request(f"PerUnitStorageThroughput {throughput} is not valid for {deployment}.")
    if version not in ("2.10", "2.12", "2.15") or (deployment, version) == ("PERSISTENT_2", "2.10"):
        raise bad_request(f"FileSystemTypeVersion {version} is not valid for {deployment}.")
    if "MetadataConfiguration" in lustre and deployment != "PERSISTENT_2":
        raise bad_request("MetadataConfiguration is supported only on PERSISTENT_2.")
