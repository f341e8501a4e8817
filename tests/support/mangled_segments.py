"""Damaged segments for the fuzzer. Most have right checksums, so that the damage reaches what those guard."""

import struct
from dataclasses import replace

from benchmarks.segment_files import COMPRESSORS, MARKER_BYTES, Segment, entry, vint
from tests.support.segment_samples import EVENTS, MUTATIONS, TYPED, VALUES, T
from tests.support.segments import Boundary, Cell, Elements, End, Row, Start, encoded, list_path

_HUGE = [2**27, 2**28 - 9, 2**30, 2**31 - 1, 2**31, 2**32 - 1]
_ODDITIES = [
    *(bytes([byte]) for byte in (0, 1, 2, 4, 0x20, 0x7F, 0x80, 0xFF)),
    *(number.to_bytes(4) for number in (0, *_HUGE)),
    *map(vint, (*_HUGE, 2**40, 2**63 - 1, 2**63, -1)),
]
_TIMES = [-(2**63), 1 - 2**63, -1, 0, 1, 2**53, 2**63 - 1]
_SECONDS = [-1, 0, 1, 630_720_001, 2**31 - 1, 2**31, 2**32 - 1]
_PARAMETERS = [
    *(b"", b"null", b"7", b'["ab"]', b"[" * 9000, b"9" * 9000, b"\xff\xfe", b'{"encCipher": 1}'),
    *(b'{"compressionClass": %b}' % name for name in (b"[]", b'"\\ud800"', b'"NoopCompressor"')),
    *(b'{"compressionClass": "%bCompressor"}' % name.encode() for name in COMPRESSORS),
]
_INDEXES = [b"", b"-1", b"0", b"COMPLETED", b"9" * 5000, "٣".encode(), "20".encode("utf-16"), b"\xff\xfe2"]
_LAYERS = [*["mutation"] * 3, "entry", "section", "block", "size", "marker", "header", "file", "index"]


def mangled_segments(rng, count):
    """The files of two nodes, by name."""
    files = {}
    for id_ in range(count):
        layers = rng.sample(_LAYERS, rng.choice([1, 1, 2]))
        sections = [rng.sample(MUTATIONS, 2) for _ in range(rng.randint(1, 3))]
        if "mutation" in layers:
            makers = rng.choices([_mangled_mutation, _odd_values, _odd_rows], k=rng.choice([1, 10, 100]))
            rng.choice(sections).extend(make(rng) for make in makers)
        segment = Segment(sections, id_, rng.choice([7, 8]), rng.choice([None, None, *COMPRESSORS]))
        data, ends = _framed(segment, layers, rng)
        completed, after_crash = (b"%d\nCOMPLETED" % offset for offset in (ends[-1], len(data)))
        index = rng.choice([completed, completed, completed, after_crash, b"%d" % rng.choice(ends)])
        if "index" in layers:
            offset = b"%d" % rng.choice([*_HUGE, rng.randrange(ends[-1])]) + rng.choice([b"", b"\nCOMPLETED"])
            index = rng.choice([_mangled(index, rng), rng.choice(_INDEXES), offset])
        files |= {f"node{id_ % 2}/{segment.name}": data, f"node{id_ % 2}/{segment.index_name}": index}
    return files


def _mangled(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        if rng.random() < 0.4 and at < len(data):
            data[at] ^= 1 << rng.randrange(8)
        else:
            new = rng.choice([rng.choice(_ODDITIES), rng.choice(_ODDITIES), b"", data[other : other + 12]])
            data[at : at + rng.choice([0, 1, len(new), len(new)])] = new
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data)


def _mangled_mutation(rng):
    return _mangled(rng.choice(MUTATIONS), rng)


def _odd_values(rng):
    """Well formed, but for what one value holds."""
    column, type_ = rng.choice(list(TYPED.columns.items()))
    value = rng.choice([_mangled(encoded(VALUES[type_], type_), rng), rng.choice(_ODDITIES), b""])
    return TYPED.write((rng.randrange(3), rng.choice(["a", "", b"\xff"])), Row(cells={column: value}, at=T))


def _odd_rows(rng):
    """Well formed, but out of order, at extreme times, or with keys and paths that are not of their types."""

    def rarely(odd, usual):
        return rng.choice(odd) if rng.random() < 0.1 else usual

    def at():
        return rarely(_TIMES, T + rng.randrange(3))

    def prefix(size):
        return (rarely([b"", None], rng.randrange(3)), rarely([b"\xff", None], rng.choice(["", "a"])))[:size]

    def cell(value):
        return Cell(rarely([None, b"", b"\xff"], value), at(), rarely(_SECONDS, 0), rarely(_SECONDS, None))

    def elements(path, value):
        cells = {rarely([b"", b"\0\7", b"\xff" * 16], path): cell(value) for _ in range(rng.randrange(3))}
        return Elements(cells, rarely([at()], None))

    def row():
        cells = {"v": cell("a"), "s": elements(1, b""), "m": elements("a", 1), "u": elements("a", 1)}
        cells = dict(rng.sample([*cells.items(), ("l", elements(list_path(T), 1))], rng.randrange(4)))
        marked = Row(prefix(2), cells, at(), rng.random() < 0.5, rarely(_SECONDS, 0), rarely(_SECONDS, None))
        return [replace(marked, deletion=rarely([at()], None), shadowable=rarely([True], False))]

    def range_():
        between = [Boundary(prefix(rng.randrange(3)), at(), at(), rng.random() < 0.5)] * rng.randrange(2)
        start, end = (kind(prefix(rng.randrange(3)), at(), rng.random() < 0.5) for kind in (Start, End))
        return [start, *between, end]

    rows = [own for make in rng.choices([row, row, range_], k=rng.randrange(4)) for own in make()]
    static = rarely([Row(cells={"owner": cell("a"), "tags": elements("a", b"")}, at=at())], None)
    return EVENTS.write(rarely([b"", b"\1"], 1), *rows, static=static, deletion=rarely([at()], None))


def _framed(segment, layers, rng):
    """The file, and where each section ends as an index counts."""
    data = segment.header(rng.choice(_PARAMETERS) if "header" in layers else None)
    ends, chosen = [len(data)], rng.randrange(len(segment.sections))
    for number, plain in enumerate(segment.plain_sections()):
        own = layers if number == chosen else ()
        if "entry" in own:
            plain += entry(MUTATIONS[0], rng.choice([0, 1, len(MUTATIONS[0]) + 1, *_HUGE]))
        plain = _mangled(plain, rng) if "section" in own else plain
        stored, size = segment.stored(plain), len(plain)
        if "size" in own and segment.compression:
            stored = _claiming(
                size := rng.choice([0, size - 1 if size else 1, size + 1, *_HUGE]), stored, segment
            )
        stored = _mangled(stored, rng) if "block" in own else stored
        end = len(data) + MARKER_BYTES + len(stored)
        if "marker" in own:
            end = rng.choice([0, len(data), len(data) + MARKER_BYTES, end - 1, end + 1, *_HUGE])
            size = size if segment.compression else end - len(data) - MARKER_BYTES
        data += segment.marker(len(data), end) + stored
        ends.append(max(ends[-1] + MARKER_BYTES + size, 1))
    data = _mangled(data, rng) if "file" in layers else data
    return data + bytes(0 if segment.compression else rng.choice([0, 3, 8, 500])), ends


def _claiming(size, stored, segment):
    """A compressed section that gives this as its plain size, in the block's own header too."""
    block = stored[4:]
    if segment.compression == "LZ4":
        block = struct.pack("<I", size) + block[4:]
    elif segment.compression == "Snappy":
        sevens = [size >> shift & 0x7F for shift in range(0, size.bit_length() or 1, 7)]
        rest = block.lstrip(bytes(range(0x80, 0x100)))[1:]
        block = bytes([*(0x80 | bits for bits in sevens[:-1]), sevens[-1]]) + rest
    elif segment.compression == "Zstd":  # The frame's descriptor says how long its size is.
        block = block[:4] + b"\xa0" + struct.pack("<I", size) + block[5 + (1 << (block[4] >> 6)) :]
    return size.to_bytes(4) + block
