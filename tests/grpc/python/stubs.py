"""Makes any call through the generated stubs that the Python SDK ships, or through descriptors that it is given."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from protocol import Json, serve
from rocketmq.grpc_protocol import definition_pb2, service_pb2

SERVICE = service_pb2.DESCRIPTOR.services_by_name["MessagingService"]
TIMEOUT = 30


@functools.cache
def channel(address: str) -> grpc.Channel:
    return grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])


def secure_channel(address: str, tls: Json) -> grpc.Channel:
    """It shares no connection, so each call shows what a handshake gives now."""
    files = (tls[name] and Path(tls[name]).read_bytes() for name in ("authority", "key", "certificate"))
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*files), [("grpc.use_local_subchannel_pool", 1)])


@functools.cache
def described(descriptors: str) -> dict[str, Any]:
    """The methods of all services in a FileDescriptorSet, given in hex, by name. Each file follows its imports."""
    files = descriptor_pb2.FileDescriptorSet.FromString(bytes.fromhex(descriptors)).file
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    services = [pool.FindServiceByName(f"{file.package}.{it.name}") for file in files for it in file.service]
    return {method.name: method for service in services for method in service.methods}


def call(connection: grpc.Channel, args: Json) -> list[Json]:
    """Requests and responses are in protobuf's JSON form, with the fields' own names."""
    methods = described(args["descriptors"]) if args["descriptors"] else SERVICE.methods_by_name
    method = methods[args["method"]]
    service = method.containing_service
    request = json_format.ParseDict(args["request"], message_factory.GetMessageClass(method.input_type)())
    parse = message_factory.GetMessageClass(method.output_type).FromString
    # On the wire every call is a pair of streams.
    rpc = connection.stream_stream(f"/{service.full_name}/{method.name}", type(request).SerializeToString, parse)
    answer = rpc(iter([request]), metadata=list(args["metadata"].items()), timeout=TIMEOUT)
    responses = [next(answer)] if method.client_streaming else answer
    return [json_format.MessageToDict(response, preserving_proto_field_name=True) for response in responses]


def layout(scope: str, messages: Any, enums: Any) -> Iterator[str]:
    """A line for everything that shows on the wire or in generated code."""
    for enum in enums:
        yield from (f"{scope}.{enum.name}.{value.name} = {value.number}" for value in enum.value)
    for message in messages:
        name = f"{scope}.{message.name}"
        yield f"{name} map_entry={message.options.map_entry}"
        for field in message.field:
            oneof = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else None
            presence = "optional" if field.proto3_optional else oneof
            yield f"{name}.{field.name} = {field.number} {field.label} {field.type} {field.type_name} {presence}"
        yield from layout(name, message.nested_type, message.enum_type)


def file_layout(file: descriptor_pb2.FileDescriptorProto) -> Iterator[str]:
    yield from layout(file.package, file.message_type, file.enum_type)
    for service in file.service:
        for rpc in service.method:
            streams = (rpc.client_streaming, rpc.server_streaming)
            yield f"{file.package}.{service.name}.{rpc.name} {rpc.input_type} {rpc.output_type} {streams}"


def layouts(connection: grpc.Channel) -> Json:
    database = ProtoReflectionDescriptorDatabase(connection)
    root = database.FindFileContainingSymbol(SERVICE.full_name)
    served = [root, *map(database.FindFileByName, root.dependency)]
    parse = descriptor_pb2.FileDescriptorProto.FromString
    published = [parse(module.DESCRIPTOR.serialized_pb) for module in (definition_pb2, service_pb2)]
    return {
        side: [line for file in files if file.package == root.package for line in file_layout(file)]
        for side, files in {"served": served, "published": published}.items()
    }


def handle(op: str, _name: str, args: Json) -> object:
    connection = secure_channel(args["address"], args["tls"]) if args["tls"] else channel(args["address"])
    match op:
        case "call":
            return call(connection, args)
        case "health":
            request = health_pb2.HealthCheckRequest(service=args["service"])
            status = health_pb2_grpc.HealthStub(connection).Check(request, timeout=TIMEOUT).status
            return health_pb2.HealthCheckResponse.ServingStatus.Name(status)
        case "services":
            return list(ProtoReflectionDescriptorDatabase(connection).get_services())
        case "layouts":
            return layouts(connection)
        case _:
            raise NotImplementedError(op)


serve(handle)
