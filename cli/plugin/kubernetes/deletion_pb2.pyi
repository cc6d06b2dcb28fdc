from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class StoredObject(_message.Message):
    __slots__ = ("object",)
    class Time(_message.Message):
        __slots__ = ("seconds",)
        SECONDS_FIELD_NUMBER: _ClassVar[int]
        seconds: int
        def __init__(self, seconds: _Optional[int] = ...) -> None: ...
    class Metadata(_message.Message):
        __slots__ = ("deletion_timestamp", "deletion_grace_period_seconds")
        DELETION_TIMESTAMP_FIELD_NUMBER: _ClassVar[int]
        DELETION_GRACE_PERIOD_SECONDS_FIELD_NUMBER: _ClassVar[int]
        deletion_timestamp: StoredObject.Time
        deletion_grace_period_seconds: int
        def __init__(self, deletion_timestamp: _Optional[_Union[StoredObject.Time, _Mapping]] = ..., deletion_grace_period_seconds: _Optional[int] = ...) -> None: ...
    class Object(_message.Message):
        __slots__ = ("metadata",)
        METADATA_FIELD_NUMBER: _ClassVar[int]
        metadata: StoredObject.Metadata
        def __init__(self, metadata: _Optional[_Union[StoredObject.Metadata, _Mapping]] = ...) -> None: ...
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    object: StoredObject.Object
    def __init__(self, object: _Optional[_Union[StoredObject.Object, _Mapping]] = ...) -> None: ...
