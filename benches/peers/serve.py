"""The peers' side of a benchmark, which `benches/common/peer.rs` starts and drives.

The arguments are a folder of raw little-endian inputs, a peer's name, and its sizes. The peer writes its
result to that folder and prints a line. After that, each line that it reads asks for one run, whose seconds
it prints.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Run = Callable[[], None]


def torch_nearest(folder: Path, width: int, k: int) -> Run:
    """`addmm` and `topk` in f32, with the train set's norms found beforehand."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    queries, train = (
        torch.from_numpy(np.fromfile(folder / name, np.float32).reshape(-1, width)).cuda()
        for name in ("queries", "train")
    )
    norms = train.square().sum(1)

    def search() -> np.ndarray:
        blocks = [torch.addmm(norms, block, train.T, alpha=-2).topk(k, largest=False) for block in queries.split(2048)]
        return np.asarray(torch.cat([block.indices for block in blocks]).cpu())

    def run() -> None:
        search()

    search().astype(np.uint32).tofile(folder / "result")
    return run


def torch_copy(folder: Path, size: int) -> Run:
    """Copies `size` bytes within the device."""
    import torch

    source = torch.ones(size, dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)

    def run() -> None:
        target.copy_(source)
        torch.cuda.synchronize()

    return run


def opencv_pairs(folder: Path, rows: int, pairs: int) -> Run:
    """The ratio test at 0.8 on the first image and each of the next, on every core."""
    import cv2

    images = np.fromfile(folder / "images", np.float32).reshape(-1, rows, 128)

    def search() -> list[tuple[int, int]]:
        nearest = (cv2.BFMatcher(cv2.NORM_L2).knnMatch(images[0], train, k=2) for train in images[1 : pairs + 1])
        return [(a.queryIdx, a.trainIdx) for found in nearest for a, b in found if a.distance < 0.8 * b.distance]

    def run() -> None:
        search()

    np.array(search(), np.uint32).tofile(folder / "result")
    return run


def cusparse_chain(folder: Path, products: int) -> Run:
    """`cusparseSpMV` with its default algorithm, called directly, so that CuPy adds nothing between products."""
    import cupy
    from cupy_backends.cuda.libs import cusparse
    from cupyx.cusparse import DnVecDescriptor, SpMatDescriptor
    from cupyx.scipy.sparse import csr_matrix

    pointers, columns = (cupy.asarray(np.fromfile(folder / name, np.int32)) for name in ("pointers", "columns"))
    values, x = (cupy.asarray(np.fromfile(folder / name, np.float32)) for name in ("values", "x"))
    a = csr_matrix((values, columns, pointers), shape=(len(pointers) - 1, len(x)))
    y = cupy.zeros(a.shape[0], np.float32)
    alpha, beta = np.ones(1, np.float32), np.zeros(1, np.float32)
    views = SpMatDescriptor.create(a), DnVecDescriptor.create(x), DnVecDescriptor.create(y)
    handle = cupy.cuda.Device().cusparse_handle
    call = (handle, 0, alpha.ctypes.data, views[0].desc, views[1].desc, beta.ctypes.data, views[2].desc, 0, 0)
    workspace = cupy.empty(cusparse.spMV_bufferSize(*call), np.int8)

    def run(alive: object = (a, x, y, alpha, beta, views)) -> None:
        for _ in range(products):
            cusparse.spMV(*call, workspace.data.ptr)
        cupy.cuda.runtime.deviceSynchronize()

    run()
    y.get().tofile(folder / "result")
    return run


def scipy_read(folder: Path, entries: int) -> Run:
    """`mmread`, which leaves the entries as triplets."""
    from scipy.io import mmread

    def run() -> None:
        assert mmread(folder / "a.mtx").nnz == entries

    return run


PEERS: dict[str, Callable[..., Run]] = {
    peer.__name__: peer for peer in (torch_nearest, torch_copy, opencv_pairs, cusparse_chain, scipy_read)
}


def main() -> None:
    folder, name, *sizes = sys.argv[1:]
    run = PEERS[name](Path(folder), *map(int, sizes))
    print("ready", flush=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        run()
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main()
