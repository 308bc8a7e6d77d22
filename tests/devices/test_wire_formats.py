"""Each parser against a manual's bytes or another library, and against split, truncated and corrupted bytes."""

import contextlib
import itertools
import struct

import numpy as np
import pyigtl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigkit import Fault
from rigkit.kit import modbus
from rigkit_devices.camera import rtsp
from rigkit_devices.ft300 import protocol as ft300
from rigkit_devices.igtl import protocol as igtl
from rigkit_devices.ur import rtde

CHUNK_SIZES = st.lists(st.integers(1, 40), min_size=1, max_size=30)
COUNTS = st.integers(-32768, 32767) | st.just(20000)
WRENCHES = st.lists(
    st.tuples(*[COUNTS] * 6).map(lambda counts: list(counts / ft300.COUNTS_PER_UNIT)), min_size=1, max_size=12
)
FT300_FORMATS = pytest.mark.parametrize(
    ("encode", "parse"), [(ft300.encode_frame, ft300.take_frames), (ft300.encode_record, ft300.take_records)]
)


def parse_in_chunks(parse, data, chunk_sizes=(1 << 20,)):
    """Feed `data` to `parse` in chunks that cycle through `chunk_sizes`. Return the results and the unparsed bytes."""
    buffer = bytearray()
    results = []
    sizes = itertools.cycle(chunk_sizes)
    start = 0
    while start < len(data):
        end = start + next(sizes)
        buffer += data[start:end]
        results += parse(buffer)
        start = end
    return results, buffer


def flip_bit(data, byte_index, bit_index):
    corrupted = bytearray(data)
    corrupted[byte_index % len(data)] ^= 1 << bit_index
    return bytes(corrupted)


def test_ft300_matches_its_manual():
    assert ft300.encode_start_request() == bytes.fromhex("09 10 01 9A 00 01 02 02 00 CD CA")
    assert modbus.has_valid_crc(bytes.fromhex("09 03 00 B4 00 06 84 A6"))
    assert not modbus.has_valid_crc(bytes.fromhex("09 03 00 B4 00 06 04 A6"))  # The manual's misprint.
    stream = bytes.fromhex(
        "8E FF 0A 09 20 98 4A 62 E8 0E FF 4A 09 40 0E 4A 0B"  # Output of a faulty sensor.
        "20 4E 00 00 00 00 00 00 CE B3"  # The tail of the next frame, which looks like a header.
        "20 4E 00 00 00 00 20 4E 00 00 00 00 00 00 CE B3"
        "20 4E 7B 00 38 FE E8 03 0C 00 DE FF 37 02 AE B1"
    )
    expected = [[0, 0, 200, 0, 0, 0], [1.23, -4.56, 10, 0.012, -0.034, 0.567]]
    assert np.allclose(parse_in_chunks(ft300.take_frames, stream)[0], expected)
    text = b"0 , 0.1 )( 35.849998 , -59.189999 , 17.340000 , 1.464000 , -0.171000 , -0.055000 )( 35.8"
    assert np.allclose(parse_in_chunks(ft300.take_records, text)[0], [[35.85, -59.19, 17.34, 1.464, -0.171, -0.055]])


@FT300_FORMATS
@given(WRENCHES, CHUNK_SIZES, st.integers(1, 15))
def test_ft300_parses_any_split_with_truncation_at_both_ends(encode, parse, wrenches, chunk_sizes, lost_bytes):
    data = encode(wrenches[0])[lost_bytes:] + b"".join(map(encode, wrenches)) + encode(wrenches[0])[:-lost_bytes]
    parsed = parse_in_chunks(parse, data, chunk_sizes)[0]
    assert len(parsed) == len(wrenches)
    assert np.allclose(parsed, wrenches)


@given(WRENCHES, CHUNK_SIZES, st.integers(0, 999), st.integers(0, 7))
def test_ft300_loses_only_the_corrupted_frame(wrenches, chunk_sizes, byte_index, bit_index):
    data = b"".join(map(ft300.encode_frame, wrenches))
    parsed = parse_in_chunks(ft300.take_frames, flip_bit(data, byte_index, bit_index), chunk_sizes)[0]
    del wrenches[byte_index % len(data) // 16]
    assert [list(wrench) for wrench in parsed] == wrenches


@FT300_FORMATS
@given(st.binary(max_size=2000), CHUNK_SIZES)
def test_ft300_recovers_from_noise_with_a_bounded_buffer(encode, parse, noise, chunk_sizes):
    wrench = [1, 2, 3, 4, 5, 6]
    assert len(parse_in_chunks(parse, noise, chunk_sizes)[1]) <= 200
    assert np.allclose(parse_in_chunks(parse, noise + encode(wrench), chunk_sizes)[0][-1], wrench)


@pytest.mark.parametrize("number", ["nan", "inf", "1e9", "", "1.2.3", "1 2"])
def test_ft300_drops_a_malformed_record(number):
    assert not parse_in_chunks(ft300.take_records, f"( {number} , 0 , 0 , 0 , 0 , 0 )( 1 , 2 , 3 )".encode())[0]


def encode_with_pyigtl(image, version=1):
    message = pyigtl.ImageMessage(image[None], device_name="Image_Reference", timestamp=12.5)
    message.header_version = version
    message.metadata = {"Depth": "60"} if version > 1 else {}
    return message.pack()


def take_images(buffer):
    return [
        (message.device, message.time, igtl.decode_image(message.content)) for message in igtl.take_messages(buffer)
    ]


def make_random_image(seed, height, width, is_rgb):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3) if is_rgb else (height, width), np.uint8)


IMAGES = st.builds(make_random_image, st.integers(0, 99), st.integers(1, 9), st.integers(1, 9), st.booleans())


@given(IMAGES, st.integers(1, 2), CHUNK_SIZES, st.integers(1, 100))
def test_openigtlink_parses_any_split_of_pyigtl_messages(image, version, chunk_sizes, lost_bytes):
    data = encode_with_pyigtl(image, version)
    parsed = parse_in_chunks(take_images, data * 2 + data[:-lost_bytes], chunk_sizes)[0]
    assert [(device, time) for device, time, _ in parsed] == [("Image_Reference", pytest.approx(12.5))] * 2
    assert all(np.array_equal(decoded, image) for _, _, decoded in parsed)


@given(IMAGES)
def test_pyigtl_parses_the_emulators_messages(image):
    data = igtl.encode_message("IMAGE", "Image_Image", 3.25, igtl.encode_image(image))
    header = pyigtl.MessageBase.parse_header(data[:58])
    message = pyigtl.MessageBase.create_message(header["message_type"])
    message.unpack(header, data[58:])
    assert np.array_equal(message.image[0], image)
    assert message.timestamp == pytest.approx(3.25)
    assert struct.unpack_from(">Q", data, 50)[0] == pyigtl.messages.CRC64(data[58:])


@given(IMAGES, CHUNK_SIZES, st.integers(0, 9999), st.integers(0, 7))
def test_openigtlink_never_returns_a_corrupted_image(image, chunk_sizes, byte_index, bit_index):
    data = encode_with_pyigtl(image)
    with contextlib.suppress(Fault):
        parsed = parse_in_chunks(take_images, flip_bit(data, byte_index, bit_index), chunk_sizes)[0]
        # The checksum covers the body, and not the name or time in the header.
        assert not parsed or (byte_index % len(data) < 42 and np.array_equal(parsed[0][2], image))


@given(st.binary(max_size=200))
def test_openigtlink_rejects_a_random_image_body_with_a_valid_checksum(body):
    with pytest.raises(Fault):
        parse_in_chunks(take_images, igtl.encode_message("IMAGE", "x", 0, body))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (struct.pack(">H12s20sIIQQ", 1, b"IMAGE", b"x", 0, 0, 1 << 40, 0), "limit"),
        (pyigtl.ImageMessage(np.zeros((2, 3, 4), np.uint8), device_name="x").pack(), "volume"),
        (encode_with_pyigtl(np.zeros((2, 2), np.float32)), "RF data"),
    ],
    ids=["oversized", "volume", "float"],
)
def test_openigtlink_rejects_an_unsupported_image(data, cause):
    with pytest.raises(Fault, match=cause):
        parse_in_chunks(take_images, data)


def test_openigtlink_keeps_the_upper_8_of_16_bits():
    [(_, _, image)], _ = parse_in_chunks(take_images, encode_with_pyigtl(np.array([[0x1234, 0xFF00]], np.uint16)))
    assert image.tolist() == [[0x12, 0xFF]]


@given(st.lists(st.tuples(st.sampled_from("VvOISPU"), st.binary(max_size=60)), min_size=1, max_size=8), CHUNK_SIZES)
def test_rtde_parses_any_split(packets, chunk_sizes):
    data = b"".join(struct.pack(">HB", len(body) + 3, ord(packet_type)) + body for packet_type, body in packets)
    assert parse_in_chunks(rtde.take_packets, data, chunk_sizes) == (packets, b"")
    assert parse_in_chunks(rtde.take_packets, data[:-1], chunk_sizes)[0] == packets[:-1]


@given(CHUNK_SIZES, st.integers(1, 20))
def test_rtsp_parses_any_split(chunk_sizes, lost_bytes):
    request = b"PLAY rtsp://127.0.0.1/a RTSP/1.0\r\nCSeq: 4\r\n\r\n"
    data = request + b"$\x01\x00\x04\r\n\r\n" + request + request[:-lost_bytes]
    parsed = parse_in_chunks(rtsp.take_requests, data, chunk_sizes)[0]
    assert parsed == [("PLAY", "rtsp://127.0.0.1/a", {"cseq": "4"})] * 2


@pytest.mark.parametrize("parse", [rtde.take_packets, rtsp.take_requests])
@given(st.lists(st.binary(max_size=9) | st.sampled_from([b"\r\n\r\n", b"\0", b"$", b" "])).map(b"".join), CHUNK_SIZES)
def test_emulator_parser_result_for_noise_is_independent_of_the_split(parse, noise, chunk_sizes):
    def try_parse(sizes):
        try:
            return parse_in_chunks(parse, noise, sizes)
        except ValueError:
            return "rejected"

    assert try_parse(chunk_sizes) == try_parse([1 << 20])


@pytest.mark.slow
@given(st.text(max_size=40))
def test_rtde_recipe_marks_an_unknown_variable(name):
    types = rtde.FieldList(f"timestamp,actual_q,x{name.replace(',', '')},".encode()).types
    assert types == ["DOUBLE", "VECTOR6D", "NOT_FOUND"]
