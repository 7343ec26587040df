#!/usr/bin/env python3
"""A client of `gpuslice serve` that needs only the standard library. docs/protocol.md has the protocol.

    gpuslice serve --socket /tmp/gpuslice.sock &
    python3 examples/client.py /tmp/gpuslice.sock
"""

import itertools
import json
import select
import socket
import struct
import sys
from array import array
from collections.abc import Iterable
from typing import Any

TYPE_CODES = {"u8": "B", "f32": "f", "f64": "d", "i32": "i", "u32": "I", "i64": "q", "u64": "Q"}
TYPE_NAMES = {code: name for name, code in TYPE_CODES.items()}

Arrays = dict[str, "array[Any]"]

ECHO = """
struct Call { start: u32 }
@group(0) @binding(0) var<uniform> call: Call;
@group(0) @binding(1) var<uniform> gain: f32;
@group(0) @binding(2) var<storage, read> x: array<f32>;
@group(0) @binding(3) var<storage, read_write> y: array<f32>;
@group(0) @binding(4) var<storage, read_write> delay: array<f32>;

fn body(index: vec4u, count: vec4u) {
    let at = (call.start + index[0]) % arrayLength(&delay);
    y[index[0]] = x[index[0]] + gain * delay[at];
    delay[at] = y[index[0]];
}
"""


class Client:
    """One connection. `send` never waits for a job, and `select` can watch a client for its next reply."""

    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(path)
        self.numbers = itertools.count(1)
        self.ended: dict[int, tuple[dict[str, Any], Arrays]] = {}
        self.server = self.wait(self.send("hello", version=1, name="client.py"))[0]["server"]

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, op: str, arrays: Arrays | None = None, **fields: Any) -> int:
        """Sends a request, and returns its id. The fields refer to the arrays by their places."""
        arrays, request = arrays or {}, next(self.numbers)
        labels = [{"name": name, "type": TYPE_NAMES[own.typecode], "length": len(own)} for name, own in arrays.items()]
        header = json.dumps({"id": request, "op": op, "arrays": labels, **fields}).encode()
        self.socket.sendall(b"".join([struct.pack("<I", len(header)), header, *arrays.values()]))
        return request

    def read(self, count: int) -> bytes:
        data = self.socket.recv(count, socket.MSG_WAITALL) if count else b""
        if len(data) < count:
            raise ConnectionError("the server has gone")
        return data

    def receive(self) -> None:
        """Sleeps until the next reply, and keeps it if it ends a request."""
        header = json.loads(self.read(struct.unpack("<I", self.read(4))[0]))
        arrays = {}
        for label in header.get("arrays", []):
            values = arrays[label.get("name", "")] = array(TYPE_CODES[label["type"]])
            values.frombytes(self.read(label["length"] * values.itemsize))
        if header["event"] == "closed":
            raise ConnectionError(header["error"]["message"])
        if header["event"] == "done":
            self.ended[header["id"]] = header, arrays

    def wait(self, request: int) -> tuple[dict[str, Any], Arrays]:
        while request not in self.ended:
            self.receive()
        header, arrays = self.ended.pop(request)
        if header["error"]:
            raise RuntimeError(header["error"]["message"])
        return header, arrays

    def make(self, op: str, arrays: Arrays | None = None, **fields: Any) -> int:
        """Has the server make something, and returns its handle."""
        handle = next(self.numbers)
        self.wait(self.send(op, arrays, handle=handle, **fields))
        return handle


def floats(values: Iterable[float]) -> "array[float]":
    return array("f", values)


def show(what: str, got: Iterable[float], expected: list[float]) -> None:
    rounded = [round(value, 3) + 0.0 for value in got]
    print(f"{what}: {rounded}")
    if rounded != expected:
        sys.exit(f"that should be {expected}")


def main() -> None:
    client = Client(sys.argv[1])
    print("Connected to", client.server["devices"][0]["name"])

    square = {"values": {"array": 0}, "rows": 2, "columns": 2}
    product = client.wait(client.send("matmul", {"a": floats([1, 2, 3, 4])}, a=square, b=square))[1]
    show("A square", product["values"], [7, 10, 15, 22])

    # A type of procedure that the server has never seen, and a built-in one.
    kernel = client.make("kernel", {"wgsl": array("B", ECHO.encode())}, name="echo.wgsl", wgsl=0)
    client.make(
        "procedure",
        type_id="echo",
        inputs=[{"name": "x", "type": "f32", "length": 1}],
        outputs=[{"name": "y", "type": "f32", "length": 1}],
        state=[{"name": "delay", "type": "f32", "length": 2}],
        set={"gain": 0.5},
        stages=[{"kernel": kernel, "grid": {"loops": ["frames"]}}],
    )
    client.make("fir", {"response": floats([1, 0, -1])}, response=0, channels=1)
    echo, fir = (client.make("instantiate", procedure=name) for name in ("echo", "fir"))

    # All the calls are sent before any is waited for. Each instance does its own in order.
    blocks = [floats([8, 4]), floats([0, 0]), floats([0, 0])]
    echoes = [client.send("call", {"x": block}, instance=echo, priority="real_time") for block in blocks]
    filtered = [client.send("call", {"input": block}, instance=fir) for block in blocks]
    while not client.ended.keys() >= {*echoes, *filtered}:
        select.select([client], [], [])
        client.receive()
    show("Echoes", (y for call in echoes for y in client.wait(call)[1]["y"]), [8, 4, 4, 2, 2, 1])
    show("Filtered", (y for call in filtered for y in client.wait(call)[1]["output"]), [8, 4, -8, -4, 0, 0])

    saved = client.wait(client.send("save", instance=echo))[1]["state"]
    client.wait(client.send("call", {"x": floats([100, 100])}, instance=echo))
    client.wait(client.send("restore", {"state": saved}, instance=echo, state=0))
    louder = client.wait(client.send("call", {"x": floats([0, 0])}, instance=echo, set={"gain": 2}))[1]
    show("From the saved state, with a gain of 2", louder["y"], [4, 2])


if __name__ == "__main__":
    main()
