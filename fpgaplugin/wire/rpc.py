"""Serving and calling a gRPC service straight from its descriptor, with no generated stubs."""

import os
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass

#: The longest path that a Unix socket can have, in bytes.
SOCKET_PATH_LIMIT = 107

Context = grpc.aio.ServicerContext[Any, Any]


def address(path: str | os.PathLike[str]) -> str:
    # Not unix://, which would take two bytes off the limit.
    return "unix:" + quote(os.fsencode(os.path.abspath(path)))


def channel(path: str | os.PathLike[str]) -> grpc.aio.Channel:
    options = [
        ("grpc.default_authority", "localhost"),
        # Channels to one path would otherwise share their back-off, and keep a kubelet that has
        # just returned waiting for most of a second.
        ("grpc.use_local_subchannel_pool", 1),
        # A call that meets a server as it stops can be retried without pause until its deadline,
        # and keeps every attempt in memory: over a gigabyte. Our callers retry for themselves.
        ("grpc.enable_retries", 0),
    ]
    return grpc.aio.insecure_channel(address(path), options)


def handler(service: ServiceDescriptor, **methods: Callable[..., Any]) -> grpc.GenericRpcHandler:
    """Serve ``methods``, each under its name in the service."""
    handlers = {}
    for name, function in methods.items():
        method = service.methods_by_name[name]
        streams = method.server_streaming
        wrap = (
            grpc.unary_stream_rpc_method_handler if streams else grpc.unary_unary_rpc_method_handler
        )
        handlers[name] = wrap(
            function,
            request_deserializer=GetMessageClass(method.input_type).FromString,
            response_serializer=GetMessageClass(method.output_type).SerializeToString,
        )
    return grpc.method_handlers_generic_handler(service.full_name, handlers)


def caller(over: grpc.aio.Channel, service: ServiceDescriptor, name: str) -> Any:
    """Return a callable for one of a service's methods."""
    method = service.methods_by_name[name]
    make = over.unary_stream if method.server_streaming else over.unary_unary
    return make(
        f"/{service.full_name}/{name}",
        request_serializer=GetMessageClass(method.input_type).SerializeToString,
        response_deserializer=GetMessageClass(method.output_type).FromString,
    )
