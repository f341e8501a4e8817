"""Just enough of the native protocol, version 5. No Python driver lets a request set the server's clock."""

import io
import socket
import struct

from cassandra.segment import SegmentCodec

_ERROR, _STARTUP, _READY, _QUERY = 0, 1, 2, 7
_FUNCTION, _SYNTAX, _INVALID, _CONFIGURATION, _EXISTS = 0x1400, 0x2000, 0x2200, 0x2300, 0x2400
_TEXT, _LIST = 0x0D, 0x20
_WITH_CLOCK = 0x100
ONE, QUORUM, ALL = 1, 4, 5


class Refused(Exception):
    """The server answered that the request is wrong."""


class ServerFault(Exception):
    """The server failed inside, so it has given no answer."""


def _frame(opcode, body):
    return struct.pack(">BBhBi", 5, 0, 0, opcode, len(body)) + body


def _string(text):
    return struct.pack(">H", len(text)) + text.encode()


def _read(body, layout):
    [value] = struct.unpack(layout, body.read(struct.calcsize(layout)))
    return value


def _read_string(body, length=">H"):
    return body.read(_read(body, length)).decode()


def _read_type(body):
    type_ = _read(body, ">H")
    if type_ == _LIST:
        _read_type(body)
    return type_


def _read_value(body, type_):
    if (size := _read(body, ">i")) < 0:
        return None
    if type_ == _LIST:
        return [_read_value(body, None) for _ in range(_read(body, ">i"))]
    data = body.read(size)
    return data.decode() if type_ == _TEXT else int.from_bytes(data, signed=True)


class Client:
    def __init__(self, host, port):
        self._codec, self.consistency = SegmentCodec(), ONE
        with socket.create_connection((host, port), timeout=120) as connection:
            self._stream = connection.makefile("rwb")
        self._stream.write(_frame(_STARTUP, b"\0\1" + _string("CQL_VERSION") + _string("3.0.0")))
        self._stream.flush()
        assert self._stream.read(9) == b"\x85" + _frame(_READY, b"")[1:]

    def close(self):
        self._stream.close()

    def execute(self, cql, now):
        """`now` is in seconds. The server starts TTLs from it, and expires cells by it."""
        text = cql.encode()
        body = struct.pack(">i", len(text)) + text + struct.pack(">Hii", self.consistency, _WITH_CLOCK, now)
        self._codec.encode(self._stream, _frame(_QUERY, body))
        self._stream.flush()
        frame = b""
        while len(frame) < 9 or len(frame) < 9 + int.from_bytes(frame[5:9]):
            frame += self._codec.decode(self._stream, self._codec.decode_header(self._stream)).payload
        answer, has_warnings = io.BytesIO(frame[9:]), frame[1] & 8
        for _ in range(_read(answer, ">H") if has_warnings else 0):
            _read_string(answer)
        if frame[4] == _ERROR:
            is_refusal = _read(answer, ">i") in (_FUNCTION, _SYNTAX, _INVALID, _CONFIGURATION, _EXISTS)
            raise (Refused if is_refusal else ServerFault)(_read_string(answer))
        return answer

    def select(self, cql, now):
        """Rows by column name. Each column must be text, an integer or a list of integers."""
        answer = self.execute(cql, now)
        answer.read(8)  # the kind of result, and its flags
        width = _read(answer, ">i")
        _read_string(answer), _read_string(answer)  # the keyspace and the table
        columns = {_read_string(answer): _read_type(answer) for _ in range(width)}
        return [
            {name: _read_value(answer, type_) for name, type_ in columns.items()}
            for _ in range(_read(answer, ">i"))
        ]

    def select_json(self, cql, now):
        return [row["[json]"] for row in self.select(cql, now)]
