"""One loop on the card, through CuPy: its data, its kernels, and a pass for all chains that are waiting."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from credent.compiler.gpu.kernel import WARP, LoopKernel
from credent.compiler.gpu.partials import pieces_of, plan_sums
from credent.errors import FitError
from credent.graph.clock import data_work

_MOST_CHAINS_IN_A_BLOCK = 4


def require_gpu() -> Any:
    """The CuPy module, if it has a card to use."""
    try:
        import cupy
    except ImportError:
        raise FitError(
            'device="gpu" needs CuPy, which is not installed. Install the build for your CUDA version, '
            'such as cupy-cuda12x or cupy-cuda13x, or use device="cpu".'
        ) from None
    try:
        cupy.cuda.runtime.free(0)
    except RuntimeError as error:
        raise FitError(f'device="gpu" found no usable NVIDIA GPU ({error}). Use device="cpu".') from None
    return cupy


class DeviceLoop:
    """`requests` and `replies` are host arrays with a row for each chain."""

    def __init__(self, kernel: LoopKernel, chains: int) -> None:
        self._cupy = cupy = require_gpu()
        self.device = cupy.cuda.Device()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "loop.ptx"
            path.write_text(kernel.ptx())
            module = cupy.RawModule(path=str(path))
            loop, segment_sums = module.get_function("loop"), module.get_function("segment_sums")
        warps = min(chains, _MOST_CHAINS_IN_A_BLOCK)
        layers = -(-chains // warps)
        resident = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
            loop.kernel.ptr, WARP * warps, 0
        )
        blocks = max(1, resident * self.device.attributes["MultiProcessorCount"] // layers)
        with data_work:
            try:
                launches = self._upload(kernel, chains, blocks)
            except cupy.cuda.memory.OutOfMemoryError as error:
                raise FitError(
                    f'The data do not fit in the GPU\'s memory ({error}). Use device="cpu".'
                ) from None
        self._launches = [
            (
                segment_sums if at else loop,
                (count, layers),
                (WARP, warps),
                (self._requests, np.int64(chains), *arguments),
            )
            for at, (count, arguments) in enumerate(launches)
        ]
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._graph = self._record()

    def _upload(self, kernel: LoopKernel, chains: int, blocks: int) -> list[tuple[int, tuple]]:
        """Put everything on the card, and give each launch's number of blocks and its arguments."""
        import cupyx

        cupy, packed = self._cupy, kernel.packed
        self.requests = cupyx.zeros_pinned((chains, kernel.request_size))
        self.replies = cupyx.zeros_pinned((chains, kernel.reply_size))
        self._requests, self._replies = cupy.zeros(self.requests.shape), cupy.zeros(self.replies.shape)
        pieces = pieces_of(kernel, blocks)
        blocks = min(blocks, len(pieces))
        edges, rounds = plan_sums(kernel, pieces, blocks)
        source = cupy.empty((edges[-1] + 1, chains))
        tables = [self._copy(table) for table in (packed.data, packed.positions, pieces)]
        launches = [(blocks, (np.int64(len(pieces)), *tables, *(source[start:] for start in edges[:3])))]
        for segments in rounds:
            count, is_last = len(segments.bounds) - 1, segments is rounds[-1]
            out = self._replies if is_last else cupy.empty((count, chains))
            strides = np.array((1, kernel.reply_size) if is_last else (chains, 1), np.int64)
            plan = (
                self._copy(segments.order.astype(np.uint32)),
                self._copy(segments.bounds.astype(np.int64)),
            )
            launches.append((count, (source, *plan, out, *strides)))
            source = out
        self.device.synchronize()
        return launches

    def _copy(self, array: np.ndarray) -> Any:
        # cupy.asarray would first copy the whole array to pinned memory, which is slow to allocate.
        copy = self._cupy.empty(array.shape, array.dtype)
        copy.set(np.ascontiguousarray(array))
        return copy

    def _record(self) -> Any:
        """The copies and launches of one pass as a CUDA graph, which takes one call to start."""
        stream, runtime = self._stream, self._cupy.cuda.runtime

        def copy(target: int, source: int, size: int) -> None:
            # CuPy's own copies refuse to be recorded, as it cannot know that the host memory stays alive.
            runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, stream.ptr)

        with stream:
            stream.begin_capture()
            copy(self._requests.data.ptr, self.requests.ctypes.data, self.requests.nbytes)
            for function, grid, block, arguments in self._launches:
                function(grid, block, arguments)
            copy(self.replies.ctypes.data, self._replies.data.ptr, self.replies.nbytes)
            return stream.end_capture()

    def run(self, waiting: np.ndarray) -> None:
        """Fill the replies of the chains that are waiting. The others' keep their values."""
        self.requests[:, 0] = waiting
        self._graph.launch(self._stream)
        self._stream.synchronize()

    def release(self) -> None:
        """Give the card its memory back."""
        del self._graph, self._launches, self._requests, self._replies
        self._cupy.get_default_memory_pool().free_all_blocks()
