"""Runs the decoder step as CUDA graphs, because kernel launch overhead dominates its many small kernels."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from anytell.network.decoder_step import DecoderStep
from anytell.network.transformer import MASKED_BIAS
from anytell.runtime.execution.locks import ForkSafeLock

type TensorDict = dict[str, Tensor]
type Replay = Callable[[], object]
type CaptureFunction = Callable[[Callable[[], TensorDict]], tuple[TensorDict, Replay]]

ATTENTION_BIAS_INPUTS = ("ancestors", "source_bias")
MIN_PADDED_LENGTH = 16
MAX_STATIC_BYTES = 1 << 30  # of one step's input buffers; beyond it, the least recently used graphs are freed

_CAPTURE_LOCK = ForkSafeLock()  # PyTorch allows one capture at a time in a process


def capture_cuda_graph(memory_pool: object, run_step: Callable[[], TensorDict]) -> tuple[TensorDict, Replay]:
    """Capture `run_step`. Return its static outputs, and a function that recomputes them from its static inputs."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # warm up: the lazy initialization of CUDA libraries cannot be captured
        run_step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, memory_pool, stream, capture_error_mode="thread_local"):  # type: ignore[arg-type]
        return run_step(), graph.replay


def _round_up_to_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _compute_padded_shapes(inputs: TensorDict) -> dict[str, tuple[int, ...]]:
    """Return each input's static shape. Batch size and lengths are powers of two, to limit the number of graphs."""
    batch_size, beam_count = inputs["tokens"].shape
    source_length = inputs["source_k_0"].shape[2]
    if "source_bias" in inputs:  # image features have a fixed length, and no bias that could mask padding
        source_length = _round_up_to_power_of_two(max(source_length, MIN_PADDED_LENGTH))
    past_length = _round_up_to_power_of_two(max(len(inputs["columns"]) - beam_count, MIN_PADDED_LENGTH))
    shapes = {}
    for name, tensor in inputs.items():
        shape = [_round_up_to_power_of_two(batch_size), *tensor.shape[1:]]
        if name == "source_bias":
            shape[3] = source_length
        elif name == "ancestors":
            shape[3] = past_length + beam_count
        elif name.startswith("source_"):
            shape[2] = source_length
        elif name.startswith(("past_k_", "past_v_")):
            shape[2] = past_length
        shapes[name] = tuple(shape)
    return shapes | {"columns": (past_length + beam_count,), "choices": tuple(inputs["choices"].shape)}


def _slice_unpadded(padded: Tensor, *sizes: int) -> Tensor:
    """Return a view of the last `sizes` entries on the leading axes. Padding is on the left, as the cache appends."""
    return padded[tuple(slice(padded.shape[axis] - size, None) for axis, size in enumerate(sizes))]


class CudaGraphStep(nn.Module):
    """A `DecoderStep` that replays captured graphs. It is thread-safe: outputs are copied out of the static buffers."""

    def __init__(self, step: DecoderStep, capture_graph: CaptureFunction | None = None) -> None:
        super().__init__()
        self.step, self.lock = step, ForkSafeLock()
        self.capture_graph = capture_graph or partial(capture_cuda_graph, torch.cuda.graph_pool_handle())
        self.graphs: dict[tuple, tuple[TensorDict, TensorDict, Replay]] = {}

    def _get_or_capture_graph(self, inputs: TensorDict) -> tuple[TensorDict, TensorDict, Replay]:
        """Return the static inputs, static outputs and replay function for the padded shapes of `inputs`."""
        shapes = _compute_padded_shapes(inputs)
        if (key := tuple(shapes.items())) not in self.graphs:
            with _CAPTURE_LOCK:
                static_inputs = {name: tensor.new_zeros(shapes[name]) for name, tensor in inputs.items()}
                self.graphs[key] = static_inputs, *self.capture_graph(partial(self.step, **static_inputs))
                while len(self.graphs) > 1 and self._count_static_bytes() > MAX_STATIC_BYTES:
                    del self.graphs[next(iter(self.graphs))]
        self.graphs[key] = self.graphs.pop(key)  # keeps the dictionary in order of last use
        return self.graphs[key]

    def _count_static_bytes(self) -> int:
        return sum(tensor.nbytes for static_inputs, *_ in self.graphs.values() for tensor in static_inputs.values())

    def forward(self, **inputs: Tensor) -> TensorDict:
        device = inputs["tokens"].device
        with self.lock, torch.cuda.device(device if device.type == "cuda" else -1):
            static_inputs, static_outputs, replay = self._get_or_capture_graph(inputs)
            for name, tensor in inputs.items():
                static_inputs[name].fill_(MASKED_BIAS if name in ATTENTION_BIAS_INPUTS else 0)
                _slice_unpadded(static_inputs[name], *tensor.shape).copy_(tensor)
            replay()
            batch_size = len(inputs["tokens"])
            cache_sizes = (batch_size, inputs["source_k_0"].shape[1], len(inputs["columns"]))
            outputs = {}
            for name, tensor in static_outputs.items():
                sizes = cache_sizes if name.startswith(("next_past_k_", "next_past_v_")) else (batch_size,)
                outputs[name] = _slice_unpadded(tensor, *sizes).clone()
            return outputs
