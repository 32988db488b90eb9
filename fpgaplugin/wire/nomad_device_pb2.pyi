import datetime

from google.protobuf import duration_pb2 as _duration_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from google.protobuf import wrappers_pb2 as _wrappers_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Nothing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Groups(_message.Message):
    __slots__ = ("groups",)
    class Group(_message.Message):
        __slots__ = ("vendor", "type", "name", "devices", "attributes")
        class AttributesEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: Fact
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Fact, _Mapping]] = ...) -> None: ...
        VENDOR_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        DEVICES_FIELD_NUMBER: _ClassVar[int]
        ATTRIBUTES_FIELD_NUMBER: _ClassVar[int]
        vendor: str
        type: str
        name: str
        devices: _containers.RepeatedCompositeFieldContainer[Groups.Device]
        attributes: _containers.MessageMap[str, Fact]
        def __init__(self, vendor: _Optional[str] = ..., type: _Optional[str] = ..., name: _Optional[str] = ..., devices: _Optional[_Iterable[_Union[Groups.Device, _Mapping]]] = ..., attributes: _Optional[_Mapping[str, Fact]] = ...) -> None: ...
    class Device(_message.Message):
        __slots__ = ("id", "healthy", "reason", "place")
        ID_FIELD_NUMBER: _ClassVar[int]
        HEALTHY_FIELD_NUMBER: _ClassVar[int]
        REASON_FIELD_NUMBER: _ClassVar[int]
        PLACE_FIELD_NUMBER: _ClassVar[int]
        id: str
        healthy: bool
        reason: str
        place: Groups.Place
        def __init__(self, id: _Optional[str] = ..., healthy: _Optional[bool] = ..., reason: _Optional[str] = ..., place: _Optional[_Union[Groups.Place, _Mapping]] = ...) -> None: ...
    class Place(_message.Message):
        __slots__ = ("pci_address",)
        PCI_ADDRESS_FIELD_NUMBER: _ClassVar[int]
        pci_address: str
        def __init__(self, pci_address: _Optional[str] = ...) -> None: ...
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[Groups.Group]
    def __init__(self, groups: _Optional[_Iterable[_Union[Groups.Group, _Mapping]]] = ...) -> None: ...

class Fact(_message.Message):
    __slots__ = ("real", "whole", "text")
    REAL_FIELD_NUMBER: _ClassVar[int]
    WHOLE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    real: float
    whole: int
    text: str
    def __init__(self, real: _Optional[float] = ..., whole: _Optional[int] = ..., text: _Optional[str] = ...) -> None: ...

class DeviceIds(_message.Message):
    __slots__ = ("ids",)
    IDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ids: _Optional[_Iterable[str]] = ...) -> None: ...

class Reservation(_message.Message):
    __slots__ = ("grant",)
    class Grant(_message.Message):
        __slots__ = ("variables", "nodes")
        class VariablesEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        VARIABLES_FIELD_NUMBER: _ClassVar[int]
        NODES_FIELD_NUMBER: _ClassVar[int]
        variables: _containers.ScalarMap[str, str]
        nodes: _containers.RepeatedCompositeFieldContainer[Reservation.Node]
        def __init__(self, variables: _Optional[_Mapping[str, str]] = ..., nodes: _Optional[_Iterable[_Union[Reservation.Node, _Mapping]]] = ...) -> None: ...
    class Node(_message.Message):
        __slots__ = ("task_path", "host_path", "permissions")
        TASK_PATH_FIELD_NUMBER: _ClassVar[int]
        HOST_PATH_FIELD_NUMBER: _ClassVar[int]
        PERMISSIONS_FIELD_NUMBER: _ClassVar[int]
        task_path: str
        host_path: str
        permissions: str
        def __init__(self, task_path: _Optional[str] = ..., host_path: _Optional[str] = ..., permissions: _Optional[str] = ...) -> None: ...
    GRANT_FIELD_NUMBER: _ClassVar[int]
    grant: Reservation.Grant
    def __init__(self, grant: _Optional[_Union[Reservation.Grant, _Mapping]] = ...) -> None: ...

class Pace(_message.Message):
    __slots__ = ("interval",)
    INTERVAL_FIELD_NUMBER: _ClassVar[int]
    interval: _duration_pb2.Duration
    def __init__(self, interval: _Optional[_Union[datetime.timedelta, _duration_pb2.Duration, _Mapping]] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("groups",)
    class Group(_message.Message):
        __slots__ = ("vendor", "type", "name", "devices")
        class DevicesEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: Report.Device
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Report.Device, _Mapping]] = ...) -> None: ...
        VENDOR_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        DEVICES_FIELD_NUMBER: _ClassVar[int]
        vendor: str
        type: str
        name: str
        devices: _containers.MessageMap[str, Report.Device]
        def __init__(self, vendor: _Optional[str] = ..., type: _Optional[str] = ..., name: _Optional[str] = ..., devices: _Optional[_Mapping[str, Report.Device]] = ...) -> None: ...
    class Device(_message.Message):
        __slots__ = ("summary", "tree", "taken_at")
        SUMMARY_FIELD_NUMBER: _ClassVar[int]
        TREE_FIELD_NUMBER: _ClassVar[int]
        TAKEN_AT_FIELD_NUMBER: _ClassVar[int]
        summary: Figure
        tree: Tree
        taken_at: _timestamp_pb2.Timestamp
        def __init__(self, summary: _Optional[_Union[Figure, _Mapping]] = ..., tree: _Optional[_Union[Tree, _Mapping]] = ..., taken_at: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    groups: _containers.RepeatedCompositeFieldContainer[Report.Group]
    def __init__(self, groups: _Optional[_Iterable[_Union[Report.Group, _Mapping]]] = ...) -> None: ...

class Tree(_message.Message):
    __slots__ = ("branches", "figures")
    class BranchesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tree
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tree, _Mapping]] = ...) -> None: ...
    class FiguresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Figure
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Figure, _Mapping]] = ...) -> None: ...
    BRANCHES_FIELD_NUMBER: _ClassVar[int]
    FIGURES_FIELD_NUMBER: _ClassVar[int]
    branches: _containers.MessageMap[str, Tree]
    figures: _containers.MessageMap[str, Figure]
    def __init__(self, branches: _Optional[_Mapping[str, Tree]] = ..., figures: _Optional[_Mapping[str, Figure]] = ...) -> None: ...

class Figure(_message.Message):
    __slots__ = ("real", "real_limit", "whole", "text", "flag", "unit")
    REAL_FIELD_NUMBER: _ClassVar[int]
    REAL_LIMIT_FIELD_NUMBER: _ClassVar[int]
    WHOLE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    real: _wrappers_pb2.DoubleValue
    real_limit: _wrappers_pb2.DoubleValue
    whole: _wrappers_pb2.Int64Value
    text: _wrappers_pb2.StringValue
    flag: _wrappers_pb2.BoolValue
    unit: str
    def __init__(self, real: _Optional[_Union[_wrappers_pb2.DoubleValue, _Mapping]] = ..., real_limit: _Optional[_Union[_wrappers_pb2.DoubleValue, _Mapping]] = ..., whole: _Optional[_Union[_wrappers_pb2.Int64Value, _Mapping]] = ..., text: _Optional[_Union[_wrappers_pb2.StringValue, _Mapping]] = ..., flag: _Optional[_Union[_wrappers_pb2.BoolValue, _Mapping]] = ..., unit: _Optional[str] = ...) -> None: ...
