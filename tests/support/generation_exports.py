"""A cluster's generations, as cqlsh and DSBulk export them."""

import base64
import json
import struct

WHEN, LATER = "2026-03-01 07:00:00.000+0000", "2026-03-02 07:00:00.000+0000"
KEY_0 = -3485513579396041028
# Ids from ScyllaDB's documentation: the three shards of a wrapping range, and the stream of int key 0.
WRAPPING = [
    "7ffe0c687fcce86e0783343730000001",
    "80000000000000010d9ee5f1f4000001",
    "800555555555555653e250f2d8000001",
]
OF_KEY_0 = "ced00000000000009663c8dc500005a1"


def ring():
    """A generation of 3 shards round the documented ids: each range's end, and its ids in byte order."""
    period = 2**52
    ends = [-(2**63) + (n + 2) * 2 * period for n in range(89)] + [
        -3544332906740580352 - 5,
        KEY_0 + 9,
        9222822729861621869,
    ]
    ranges = [(ends[0], WRAPPING)]
    for index, end in enumerate(ends[1:], 1):
        first = ends[index - 1] + 1
        edges = [
            first - first % period + cycle * period - (-shard * period // 3)
            for cycle in (0, 1)
            for shard in range(3)
        ]
        tokens = [first, *[edge for edge in edges if edge > first][:2]]
        ids = [struct.pack(">qQ", token, index << 4 | 1).hex() for token in tokens]
        ranges.append((end, sorted(OF_KEY_0 if id_[:16] == OF_KEY_0[:16] else id_ for id_ in ids)))
    return ranges


def cqlsh(ranges, header=False):
    rows = [f'{WHEN},{end},"{{{", ".join("0x" + id_ for id_ in ids)}}}"' for end, ids in ranges]
    files = [
        ["key,time,expired"] * header + [f"timestamps,{WHEN},"],
        ["time,range_end,streams"] * header + rows,
    ]
    return ["".join(f"{line}\r\n" for line in lines) for lines in files]


def dsbulk(ranges, as_json):
    def encoded(ids):
        return [base64.b64encode(bytes.fromhex(id_)).decode() for id_ in ids]

    time = "2026-03-01T07:00:00Z"
    if as_json:
        rows = [{"time": time, "range_end": end, "streams": encoded(ids)} for end, ids in ranges]
        return [
            json.dumps([{"key": "timestamps", "time": time, "expired": None}], indent=1),
            "\n".join(map(json.dumps, rows)),
        ]
    rows = [
        '{},{},"{}"\n'.format(time, end, json.dumps(encoded(ids)).replace('"', '\\"')) for end, ids in ranges
    ]
    return [f"key,time,expired\ntimestamps,{time},\n", "time,range_end,streams\n" + "".join(rows)]
