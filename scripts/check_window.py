"""Runs an example that has a window under Xvfb, and checks the pixels on the screen.

    check_window.py tracer|bevy PROGRAM [PICTURE.ppm]
"""

import os
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.float64]
PATIENCE_SECONDS = 600


def read_screen(path: Path) -> Picture:
    """The red, green and blue of Xvfb's frame buffer, which is an XWD file, from 0 to 1."""
    data = path.read_bytes()
    header = struct.unpack_from(">25I", data)
    width, height, start = header[4], header[5], header[0] + 12 * header[19]
    bytes_ = np.frombuffer(data, np.uint8, 4 * width * height, start).reshape(height, width, 4)
    return bytes_[..., 2::-1].astype(np.float64) / 255


def wait_for(screens: Iterator[Picture], what: str, holds: Callable[[Picture], bool]) -> Picture:
    for screen in screens:
        if holds(screen):
            print(f"ok: {what}")
            return screen
    sys.exit(f"error: the window never showed this: {what}")


def check_tracer(screens: Iterator[Picture]) -> None:
    def patch(screen: Picture, x: float, y: float) -> Picture:
        """The pixels around a place in the picture, which starts at (308, 8) and is 484 pixels a side."""
        left, top = round(308 + 484 * x), round(8 + 484 * y)
        return screen[top - 10 : top + 10, left - 10 : left + 10].reshape(-1, 3)

    def shows_room(screen: Picture) -> bool:
        places = [(0.08, 0.45), (0.92, 0.45), (0.69, 0.77), (0.5, 0.14)]
        red, green, blue, lamp = (patch(screen, *place).mean(axis=0) for place in places)
        walls = [color[own] > 1.3 * np.delete(color, own).max() for own, color in enumerate([red, green, blue])]
        return all(walls) and bool(lamp.min() > 0.98)

    def noise(screen: Picture) -> float:
        return float(patch(screen, 0.5, 0.4)[:, 2].std())

    first = wait_for(screens, "a lamp, a red wall, a green wall and a blue ball", shows_room)
    wait_for(screens, "the controls keep moving", lambda screen: bool((screen != first)[:, :300].any()))
    wait_for(screens, "the noise on the back wall halves", lambda screen: shows_room(screen) and noise(screen) < noise(first) / 2)


def check_bevy(screens: Iterator[Picture]) -> None:
    axis = 3 * np.arange(512) / 512
    c = (axis - 2.2)[None, :] + 1j * (axis - 1.5)[:, None]
    z, turns = c.copy(), np.zeros(c.shape, int)
    for _ in range(300):
        going = abs(z) < 2
        turns += going
        z[going] = z[going] ** 2 + c[going]
    outside = turns < 300
    linear = np.stack([outside, outside * (turns % 8) / 7, ~outside], axis=-1)
    expected = np.maximum(1.055 * linear ** (1 / 2.4) - 0.055, 0)

    def share(screen: Picture) -> float:
        return float((abs(screen[:512, :512] - expected).max(axis=-1) < 0.02).mean())

    first = wait_for(screens, "a part of the picture", lambda screen: 0.02 < share(screen) < 0.9)
    wait_for(screens, "the square turns", lambda screen: bool(((screen.min(axis=-1) > 0.9) != (first.min(axis=-1) > 0.9)).any()))
    # The rest is the square, and the edge of the set, where rounding decides.
    wait_for(screens, "99% of the pixels are those that NumPy computes", lambda screen: share(screen) > 0.99)


def main() -> None:
    check = {"tracer": check_tracer, "bevy": check_bevy}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder:
        options = ["-displayfd", "1", "-screen", "0", "800x512x24", "-fbdir", folder, "-nolisten", "tcp"]
        server = subprocess.Popen(["Xvfb", *options], stdout=subprocess.PIPE, text=True)
        assert server.stdout
        program = subprocess.Popen([sys.argv[2]], env=os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}"})
        path, end = Path(folder, "Xvfb_screen0"), time.monotonic() + PATIENCE_SECONDS

        def screens() -> Iterator[Picture]:
            while time.monotonic() < end and program.poll() is None:
                yield read_screen(path)
                time.sleep(0.1)

        try:
            check(screens())
        finally:
            for name in sys.argv[3:]:
                Path(name).write_bytes(b"P6 800 512 255\n" + (255 * read_screen(path)).astype(np.uint8).tobytes())
            for process in program, server:
                process.terminate()
                process.wait()


if __name__ == "__main__":
    main()
