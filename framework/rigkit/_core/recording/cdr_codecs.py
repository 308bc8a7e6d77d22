"""Signals as ROS 2 standard messages, in little-endian CDR, written and read without ROS."""

import json
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_CDR_PREFIX = b"\x00\x01\x00\x00"
_UINT = struct.Struct("<I")
_STAMP = struct.Struct("<4siI")
JPEG_QUALITY = 85
_GRID_OFFSET = np.uint16(32768)
"""PNG has no sign, so a grid is stored with this added."""

_DEFINITIONS = {
    "builtin_interfaces/Time": "int32 sec\nuint32 nanosec",
    "std_msgs/Header": "builtin_interfaces/Time stamp\nstring frame_id",
    "std_msgs/Bool": "bool data",
    "std_msgs/Float64": "float64 data",
    "std_msgs/String": "string data",
    "std_msgs/MultiArrayDimension": "string label\nuint32 size\nuint32 stride",
    "std_msgs/MultiArrayLayout": "std_msgs/MultiArrayDimension[] dim\nuint32 data_offset",
    "std_msgs/Float64MultiArray": "std_msgs/MultiArrayLayout layout\nfloat64[] data",
    "geometry_msgs/Vector3": "float64 x\nfloat64 y\nfloat64 z",
    "geometry_msgs/Point": "float64 x\nfloat64 y\nfloat64 z",
    "geometry_msgs/Quaternion": "float64 x\nfloat64 y\nfloat64 z\nfloat64 w",
    "geometry_msgs/Wrench": "geometry_msgs/Vector3 force\ngeometry_msgs/Vector3 torque",
    "geometry_msgs/Twist": "geometry_msgs/Vector3 linear\ngeometry_msgs/Vector3 angular",
    "geometry_msgs/Pose": "geometry_msgs/Point position\ngeometry_msgs/Quaternion orientation",
    "geometry_msgs/WrenchStamped": "std_msgs/Header header\ngeometry_msgs/Wrench wrench",
    "geometry_msgs/TwistStamped": "std_msgs/Header header\ngeometry_msgs/Twist twist",
    "geometry_msgs/PoseStamped": "std_msgs/Header header\ngeometry_msgs/Pose pose",
    "sensor_msgs/JointState": (
        "std_msgs/Header header\nstring[] name\nfloat64[] position\nfloat64[] velocity\nfloat64[] effort"
    ),
    "sensor_msgs/CompressedImage": "std_msgs/Header header\nstring format\nuint8[] data",
}

Encoder = Callable[[Any, int], bytes]
"""Takes a value (a vector as its bytes) and its stamp in nanoseconds."""


class EncoderOptions(NamedTuple):
    """What a signal's messages depend on besides its values."""

    frame: str
    is_lossless: bool
    joint_names: list[str]


def build_schema(name: str) -> tuple[str, bytes]:
    """Return the full name of the message `name`, and its ros2msg definition followed by its dependencies'."""
    names = [name]
    for message_name in names:
        field_types = (line.split()[0].removesuffix("[]") for line in _DEFINITIONS[message_name].splitlines())
        names += [type_name for type_name in dict.fromkeys(field_types) if "/" in type_name and type_name not in names]
    dependencies = (f"{'=' * 80}\nMSG: {dependency}\n{_DEFINITIONS[dependency]}" for dependency in names[1:])
    return name.replace("/", "/msg/"), "\n".join([_DEFINITIONS[name], *dependencies, ""]).encode()


def _encode_string(text: str) -> bytes:
    data = text.encode(errors="replace")
    return _UINT.pack(len(data) + 1) + data + b"\0"


def _pad_bytes(body: bytes, alignment: int) -> bytes:
    """Pad to a multiple of `alignment`.

    CDR aligns from the end of its 4-byte prefix. A header's stamp takes 8 bytes, and so changes nothing.
    """
    return body + bytes(-len(body) % alignment)


def _skip_string(data: bytes, offset: int) -> int:
    end: int = offset + 4 + _UINT.unpack_from(data, offset)[0]
    return end + -end % 4


def _make_header_encoder(body: bytes) -> Encoder:
    pack = _STAMP.pack
    return lambda value, stamp: pack(_CDR_PREFIX, *divmod(stamp, 1_000_000_000)) + body + value


def _make_stamped_encoder(options: EncoderOptions) -> Encoder:
    return _make_header_encoder(_pad_bytes(_encode_string(options.frame), 8))


def _make_joints_encoder(options: EncoderOptions) -> Encoder:
    header_encoders: dict[int, Encoder] = {}

    def encode_joints(value: bytes, stamp: int) -> bytes:
        joint_count = len(value) // 8
        if joint_count not in header_encoders:
            body = _pad_bytes(_encode_string(options.frame), 4) + _UINT.pack(joint_count)
            names = options.joint_names
            if len(names) != joint_count:
                names = [f"joint_{index + 1}" for index in range(joint_count)]
            body += b"".join(_pad_bytes(_encode_string(name), 4) for name in names) + _UINT.pack(joint_count)
            header_encoders[joint_count] = _make_header_encoder(_pad_bytes(body, 8) if joint_count else body)
        return header_encoders[joint_count](value + bytes(8), stamp)

    return encode_joints


def _locate_joint_angles(data: bytes) -> slice:
    return slice(-8 - 8 * _UINT.unpack_from(data, _skip_string(data, _STAMP.size))[0], -8)


def _encode_vector(value: bytes, stamp: int) -> bytes:
    return struct.pack("<4s8xI", _CDR_PREFIX, len(value) // 8) + (value and bytes(4) + value)


def _make_image_encoder(options: EncoderOptions) -> Encoder:
    import cv2

    header_encoders = {
        suffix: _make_header_encoder(
            _pad_bytes(_encode_string(options.frame), 4) + _pad_bytes(_encode_string(suffix), 4)
        )
        for suffix in ("png", "jpeg")
    }

    def encode_image(image: NDArray[np.integer], stamp: int) -> bytes:
        is_grid = image.dtype == np.int16
        if is_grid:
            image = image.view(np.uint16) ^ _GRID_OFFSET
        suffix = "png" if options.is_lossless or is_grid else "jpeg"
        parameters = [] if suffix == "png" else [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
        bgr = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
        data = cv2.imencode(f".{suffix}", bgr, parameters)[1].tobytes()
        return header_encoders[suffix](_UINT.pack(len(data)) + data, stamp)

    return encode_image


def extract_image_file(data: bytes) -> tuple[str, bytes]:
    """Return the suffix and content of the PNG or JPEG file in the CompressedImage message `data`."""
    content = data[_skip_string(data, _skip_string(data, _STAMP.size)) + 4 :]
    return ".png" if content.startswith(b"\x89PNG") else ".jpg", content


def _decode_image(data: bytes) -> object:
    import cv2

    image: Any = cv2.imdecode(np.frombuffer(extract_image_file(data)[1], np.uint8), cv2.IMREAD_UNCHANGED)
    if image.dtype == np.uint16:
        return (image ^ _GRID_OFFSET).view(np.int16)
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def _make_constant_factory(encode: Encoder) -> Callable[[EncoderOptions], Encoder]:
    return lambda options: encode


class Codec(NamedTuple):
    """Converts one kind of value to and from a ROS 2 message."""

    ros: str
    """The message type, as PACKAGE/NAME."""
    encoder: Callable[[EncoderOptions], Encoder]
    decode: Callable[[bytes], Any]
    span: Callable[[bytes], slice] | None = None
    """For numbers: returns their byte range in a message, so that many messages can be sliced at once."""
    dtype: str = "<f8"


def _make_array_codec(ros: str, encoder: Callable[[EncoderOptions], Encoder], span: Callable[[bytes], slice]) -> Codec:
    return Codec(ros, encoder, lambda data: np.frombuffer(data[span(data)]), span)


def _make_scalar_codec(ros: str, format_code: str) -> Codec:
    message_struct = struct.Struct(f"<4s{format_code}")
    encoder = _make_constant_factory(lambda value, _: message_struct.pack(_CDR_PREFIX, value))
    return Codec(ros, encoder, lambda data: message_struct.unpack(data)[1], lambda _: slice(4, None), f"<{format_code}")


CODECS = {
    "wrench": _make_array_codec("geometry_msgs/WrenchStamped", _make_stamped_encoder, lambda _: slice(-48, None)),
    "twist": _make_array_codec("geometry_msgs/TwistStamped", _make_stamped_encoder, lambda _: slice(-48, None)),
    "pose": _make_array_codec("geometry_msgs/PoseStamped", _make_stamped_encoder, lambda _: slice(-56, None)),
    "joints": _make_array_codec("sensor_msgs/JointState", _make_joints_encoder, _locate_joint_angles),
    "vector": _make_array_codec(
        "std_msgs/Float64MultiArray", _make_constant_factory(_encode_vector), lambda _: slice(20, None)
    ),
    "scalar": _make_scalar_codec("std_msgs/Float64", "d"),
    "flag": _make_scalar_codec("std_msgs/Bool", "?"),
    "text": Codec(
        "std_msgs/String",
        _make_constant_factory(lambda value, _: _CDR_PREFIX + _encode_string(value)),
        lambda data: data[8:-1].decode(),
    ),
    "json": Codec(
        "std_msgs/String",
        _make_constant_factory(lambda value, _: _CDR_PREFIX + _encode_string(json.dumps(value))),
        lambda data: json.loads(data[8:-1]),
    ),
    "image": Codec("sensor_msgs/CompressedImage", _make_image_encoder, _decode_image),
}


def create_encoder(signal: dict[str, Any]) -> Encoder:
    """Return the encoder of the signal whose manifest entry is `signal`."""
    joint_names = signal["fields"] if "joint_units" in signal else []
    return CODECS[signal["message"]].encoder(EncoderOptions(signal["frame"] or "", signal["consumed"], joint_names))
