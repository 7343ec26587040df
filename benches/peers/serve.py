"""The peers' side of a benchmark, which `benches/common/peer.rs` starts and drives.

A line names a folder of raw little-endian inputs, a peer, and its sizes, apart by tabs. The peer writes its
result to that folder and prints a line. After that, each empty line asks for one run, whose seconds it prints.
"""

import os
import random
import re
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Run = Callable[[], None]


def torch_matmul(folder: Path, m: int, k: int, n: int, is_f16: int, on_host: int) -> Run:
    """cuBLAS with TF32 off. From the host, the operands and the new result are ordinary arrays."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    a, b = (torch.from_numpy(np.fromfile(folder / name, np.float32)) for name in "ab")
    a, b = a.reshape(m, k), b.reshape(k, n)
    on_a, on_b = (operand.cuda().to(torch.float16 if is_f16 else torch.float32) for operand in (a, b))
    c = on_a @ on_b

    def run() -> None:
        if on_host:
            (a.cuda() @ b.cuda()).cpu()
        else:
            torch.matmul(on_a, on_b, out=c)
            torch.cuda.synchronize()

    c.float().cpu().numpy().tofile(folder / "result")
    return run


def torch_transfer(folder: Path, size: int, is_upload: int) -> Run:
    """Between an ordinary array and the device, both of which are there already."""
    import torch

    host = torch.ones(size, dtype=torch.uint8)
    source, target = (host, host.cuda()) if is_upload else (host.cuda(), host)

    def run() -> None:
        target.copy_(source)
        torch.cuda.synchronize()

    return run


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


def flashlib_nearest(folder: Path, width: int, k: int, of_directions: int) -> Run:
    """`flash_knn` in f16, with the rows converted beforehand. Its indices and distances come to the host, as ours do."""
    import torch
    from flashlib import flash_knn

    def load(name: str) -> torch.Tensor:
        rows = torch.from_numpy(np.fromfile(folder / name, np.float32).reshape(-1, width)).cuda()
        return (torch.nn.functional.normalize(rows) if of_directions else rows).half()

    queries, train = load("queries"), load("train")

    def search() -> list[np.ndarray]:
        return [np.asarray(part.cpu()) for part in flash_knn(queries, train, k)]

    def run() -> None:
        search()

    search()[1].astype(np.uint32).tofile(folder / "result")
    return run


def sentence_embeddings(folder: Path, count: int) -> Run:
    """Embeds lines of prose from the installed packages' sources. `SENTENCE_MODEL` may name a folder with the model."""
    from sentence_transformers import SentenceTransformer

    prose = re.compile(r"^[ #]*([A-Za-z][a-z]* (?:[\w'`,.()-]+ ){5,}[\w'`,.()-]+)$", re.MULTILINE)
    lines: set[str] = set()
    for path in sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")):
        lines.update(prose.findall(path.read_text(encoding="utf-8", errors="replace")))
        if len(lines) >= count:
            break
    model = SentenceTransformer(os.environ.get("SENTENCE_MODEL", "sentence-transformers/all-MiniLM-L6-v2")).float()
    sample = random.Random(1).sample(sorted(lines), min(count, len(lines)))
    np.asarray(model.encode(sample, batch_size=2048), np.float32).tofile(folder / "result")
    return lambda: None


def torch_copy(folder: Path, size: int, times: int = 1) -> Run:
    """Copies `size` bytes within the device, so many `times` over."""
    import torch

    source = torch.ones(size, dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)

    def run() -> None:
        for _ in range(times):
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


def torch_sort(folder: Path, k: int) -> Run:
    """A stable `sort`, which gives the keys and their indices as i64, or with a `k`, `topk` to the host."""
    import torch

    keys = torch.from_numpy(np.fromfile(folder / "keys", np.float32)).cuda()

    def indices() -> torch.Tensor:
        return keys.topk(k).indices.cpu() if k else keys.sort(stable=True).indices

    def run() -> None:
        indices()
        torch.cuda.synchronize()

    indices().int().cpu().numpy().tofile(folder / "result")
    return run


def cupy_cg(folder: Path, iterations: int) -> Run:
    """`cg` with a tolerance of zero, so that it takes every iteration."""
    import cupy
    from cupyx.scipy.sparse import csr_matrix
    from cupyx.scipy.sparse.linalg import cg

    rows, columns = (cupy.asarray(np.fromfile(folder / name, np.int32)) for name in ("rows", "columns"))
    values, b = (cupy.asarray(np.fromfile(folder / name, np.float32)) for name in ("values", "b"))
    a = csr_matrix((values, (rows, columns)), shape=(len(b), len(b)))

    def solve() -> cupy.ndarray:
        x, taken = cg(a, b, rtol=0, atol=0, maxiter=iterations)
        assert taken == iterations
        cupy.cuda.runtime.deviceSynchronize()
        return x

    def run() -> None:
        solve()

    solve().get().tofile(folder / "result")
    return run


def scipy_read(folder: Path, entries: int) -> Run:
    """`mmread`, which leaves the entries as triplets."""
    from scipy.io import mmread

    def run() -> None:
        assert mmread(folder / "a.mtx").nnz == entries

    return run


PEERS: list[Callable[..., Run]] = [
    torch_matmul,
    torch_transfer,
    torch_nearest,
    flashlib_nearest,
    sentence_embeddings,
    torch_copy,
    opencv_pairs,
    cusparse_chain,
    torch_sort,
    cupy_cg,
    scipy_read,
]


def main() -> None:
    runs: list[Run] = []
    for line in sys.stdin:
        started = time.perf_counter()
        if line.strip():
            folder, name, *sizes = line.split("\t")
            runs.clear()
            runs.extend(peer(Path(folder), *map(int, sizes)) for peer in PEERS if peer.__name__ == name.strip())
        else:
            runs[0]()
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main()
