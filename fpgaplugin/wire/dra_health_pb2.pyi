from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Subscription(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Bulletin(_message.Message):
    __slots__ = ("entries",)
    class Health(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNKNOWN: _ClassVar[Bulletin.Health]
        HEALTHY: _ClassVar[Bulletin.Health]
        UNHEALTHY: _ClassVar[Bulletin.Health]
    UNKNOWN: Bulletin.Health
    HEALTHY: Bulletin.Health
    UNHEALTHY: Bulletin.Health
    class Device(_message.Message):
        __slots__ = ("pool", "name")
        POOL_FIELD_NUMBER: _ClassVar[int]
        NAME_FIELD_NUMBER: _ClassVar[int]
        pool: str
        name: str
        def __init__(self, pool: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...
    class Entry(_message.Message):
        __slots__ = ("device", "health", "unix_time", "why")
        DEVICE_FIELD_NUMBER: _ClassVar[int]
        HEALTH_FIELD_NUMBER: _ClassVar[int]
        UNIX_TIME_FIELD_NUMBER: _ClassVar[int]
        WHY_FIELD_NUMBER: _ClassVar[int]
        device: Bulletin.Device
        health: Bulletin.Health
        unix_time: int
        why: str
        def __init__(self, device: _Optional[_Union[Bulletin.Device, _Mapping]] = ..., health: _Optional[_Union[Bulletin.Health, str]] = ..., unix_time: _Optional[int] = ..., why: _Optional[str] = ...) -> None: ...
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[Bulletin.Entry]
    def __init__(self, entries: _Optional[_Iterable[_Union[Bulletin.Entry, _Mapping]]] = ...) -> None: ...
