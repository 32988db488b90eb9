from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Nothing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Identity(_message.Message):
    __slots__ = ("kind", "api_versions", "version", "name")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNSET: _ClassVar[Identity.Kind]
        DEVICE: _ClassVar[Identity.Kind]
    UNSET: Identity.Kind
    DEVICE: Identity.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    API_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    kind: Identity.Kind
    api_versions: _containers.RepeatedScalarFieldContainer[str]
    version: str
    name: str
    def __init__(self, kind: _Optional[_Union[Identity.Kind, str]] = ..., api_versions: _Optional[_Iterable[str]] = ..., version: _Optional[str] = ..., name: _Optional[str] = ...) -> None: ...

class Schema(_message.Message):
    __slots__ = ("root",)
    ROOT_FIELD_NUMBER: _ClassVar[int]
    root: Shape
    def __init__(self, root: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("block", "option", "fallback", "constant")
    class Block(_message.Message):
        __slots__ = ("options",)
        class OptionsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: Shape
            def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...
        OPTIONS_FIELD_NUMBER: _ClassVar[int]
        options: _containers.MessageMap[str, Shape]
        def __init__(self, options: _Optional[_Mapping[str, Shape]] = ...) -> None: ...
    class Option(_message.Message):
        __slots__ = ("name", "type")
        NAME_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        name: str
        type: str
        def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ...) -> None: ...
    class Fallback(_message.Message):
        __slots__ = ("wanted", "otherwise")
        WANTED_FIELD_NUMBER: _ClassVar[int]
        OTHERWISE_FIELD_NUMBER: _ClassVar[int]
        wanted: Shape
        otherwise: Shape
        def __init__(self, wanted: _Optional[_Union[Shape, _Mapping]] = ..., otherwise: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...
    class Constant(_message.Message):
        __slots__ = ("expression",)
        EXPRESSION_FIELD_NUMBER: _ClassVar[int]
        expression: str
        def __init__(self, expression: _Optional[str] = ...) -> None: ...
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    OPTION_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_FIELD_NUMBER: _ClassVar[int]
    CONSTANT_FIELD_NUMBER: _ClassVar[int]
    block: Shape.Block
    option: Shape.Option
    fallback: Shape.Fallback
    constant: Shape.Constant
    def __init__(self, block: _Optional[_Union[Shape.Block, _Mapping]] = ..., option: _Optional[_Union[Shape.Option, _Mapping]] = ..., fallback: _Optional[_Union[Shape.Fallback, _Mapping]] = ..., constant: _Optional[_Union[Shape.Constant, _Mapping]] = ...) -> None: ...

class Configuration(_message.Message):
    __slots__ = ("options", "client")
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    options: bytes
    client: Nothing
    def __init__(self, options: _Optional[bytes] = ..., client: _Optional[_Union[Nothing, _Mapping]] = ...) -> None: ...
