from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Nothing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Introduction(_message.Message):
    __slots__ = ("version", "socket_name", "resource", "options")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SOCKET_NAME_FIELD_NUMBER: _ClassVar[int]
    RESOURCE_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    version: str
    socket_name: str
    resource: str
    options: Options
    def __init__(self, version: _Optional[str] = ..., socket_name: _Optional[str] = ..., resource: _Optional[str] = ..., options: _Optional[_Union[Options, _Mapping]] = ...) -> None: ...

class Options(_message.Message):
    __slots__ = ("wants_pre_start", "has_preferences")
    WANTS_PRE_START_FIELD_NUMBER: _ClassVar[int]
    HAS_PREFERENCES_FIELD_NUMBER: _ClassVar[int]
    wants_pre_start: bool
    has_preferences: bool
    def __init__(self, wants_pre_start: _Optional[bool] = ..., has_preferences: _Optional[bool] = ...) -> None: ...

class DeviceList(_message.Message):
    __slots__ = ("devices",)
    class Device(_message.Message):
        __slots__ = ("id", "health", "affinity")
        ID_FIELD_NUMBER: _ClassVar[int]
        HEALTH_FIELD_NUMBER: _ClassVar[int]
        AFFINITY_FIELD_NUMBER: _ClassVar[int]
        id: str
        health: str
        affinity: DeviceList.Affinity
        def __init__(self, id: _Optional[str] = ..., health: _Optional[str] = ..., affinity: _Optional[_Union[DeviceList.Affinity, _Mapping]] = ...) -> None: ...
    class Affinity(_message.Message):
        __slots__ = ("nodes",)
        NODES_FIELD_NUMBER: _ClassVar[int]
        nodes: _containers.RepeatedCompositeFieldContainer[DeviceList.NumaNode]
        def __init__(self, nodes: _Optional[_Iterable[_Union[DeviceList.NumaNode, _Mapping]]] = ...) -> None: ...
    class NumaNode(_message.Message):
        __slots__ = ("id",)
        ID_FIELD_NUMBER: _ClassVar[int]
        id: int
        def __init__(self, id: _Optional[int] = ...) -> None: ...
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    devices: _containers.RepeatedCompositeFieldContainer[DeviceList.Device]
    def __init__(self, devices: _Optional[_Iterable[_Union[DeviceList.Device, _Mapping]]] = ...) -> None: ...

class DeviceIds(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ids: _Optional[_Iterable[str]] = ...) -> None: ...

class PreferenceQuestions(_message.Message):
    __slots__ = ("containers",)
    class Question(_message.Message):
        __slots__ = ("available", "required", "size")
        AVAILABLE_FIELD_NUMBER: _ClassVar[int]
        REQUIRED_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        available: _containers.RepeatedScalarFieldContainer[str]
        required: _containers.RepeatedScalarFieldContainer[str]
        size: int
        def __init__(self, available: _Optional[_Iterable[str]] = ..., required: _Optional[_Iterable[str]] = ..., size: _Optional[int] = ...) -> None: ...
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[PreferenceQuestions.Question]
    def __init__(self, containers: _Optional[_Iterable[_Union[PreferenceQuestions.Question, _Mapping]]] = ...) -> None: ...

class Preferences(_message.Message):
    __slots__ = ("containers",)
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[DeviceIds]
    def __init__(self, containers: _Optional[_Iterable[_Union[DeviceIds, _Mapping]]] = ...) -> None: ...

class Demands(_message.Message):
    __slots__ = ("containers",)
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[DeviceIds]
    def __init__(self, containers: _Optional[_Iterable[_Union[DeviceIds, _Mapping]]] = ...) -> None: ...

class Grants(_message.Message):
    __slots__ = ("containers",)
    class Grant(_message.Message):
        __slots__ = ("variables", "mounts", "nodes", "annotations", "cdi_devices")
        class VariablesEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        class AnnotationsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        VARIABLES_FIELD_NUMBER: _ClassVar[int]
        MOUNTS_FIELD_NUMBER: _ClassVar[int]
        NODES_FIELD_NUMBER: _ClassVar[int]
        ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
        CDI_DEVICES_FIELD_NUMBER: _ClassVar[int]
        variables: _containers.ScalarMap[str, str]
        mounts: _containers.RepeatedCompositeFieldContainer[Grants.Mount]
        nodes: _containers.RepeatedCompositeFieldContainer[Grants.Node]
        annotations: _containers.ScalarMap[str, str]
        cdi_devices: _containers.RepeatedCompositeFieldContainer[Grants.CdiDevice]
        def __init__(self, variables: _Optional[_Mapping[str, str]] = ..., mounts: _Optional[_Iterable[_Union[Grants.Mount, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Grants.Node, _Mapping]]] = ..., annotations: _Optional[_Mapping[str, str]] = ..., cdi_devices: _Optional[_Iterable[_Union[Grants.CdiDevice, _Mapping]]] = ...) -> None: ...
    class Mount(_message.Message):
        __slots__ = ("container_path", "host_path", "read_only")
        CONTAINER_PATH_FIELD_NUMBER: _ClassVar[int]
        HOST_PATH_FIELD_NUMBER: _ClassVar[int]
        READ_ONLY_FIELD_NUMBER: _ClassVar[int]
        container_path: str
        host_path: str
        read_only: bool
        def __init__(self, container_path: _Optional[str] = ..., host_path: _Optional[str] = ..., read_only: _Optional[bool] = ...) -> None: ...
    class Node(_message.Message):
        __slots__ = ("container_path", "host_path", "permissions")
        CONTAINER_PATH_FIELD_NUMBER: _ClassVar[int]
        HOST_PATH_FIELD_NUMBER: _ClassVar[int]
        PERMISSIONS_FIELD_NUMBER: _ClassVar[int]
        container_path: str
        host_path: str
        permissions: str
        def __init__(self, container_path: _Optional[str] = ..., host_path: _Optional[str] = ..., permissions: _Optional[str] = ...) -> None: ...
    class CdiDevice(_message.Message):
        __slots__ = ("name",)
        NAME_FIELD_NUMBER: _ClassVar[int]
        name: str
        def __init__(self, name: _Optional[str] = ...) -> None: ...
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[Grants.Grant]
    def __init__(self, containers: _Optional[_Iterable[_Union[Grants.Grant, _Mapping]]] = ...) -> None: ...
