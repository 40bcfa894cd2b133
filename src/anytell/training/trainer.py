"""The training loop, with mixed precision and compilation."""

import ctypes
import logging
import math
import platform
import shutil
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from anytell.errors import AnytellError
from anytell.network.transformer import TransformerLayer
from anytell.runtime.caching.cache import compute_digest
from anytell.training.checkpoints import Progress, load_checkpoint, load_weights, save_checkpoint, save_weights
from anytell.training.metrics_log import MetricsLog
from anytell.training.optimizers import compute_learning_rate, create_optimizers, has_native_bf16
from anytell.training.options import TrainingOptions
from anytell.training.progress import track_progress
from anytell.training.run_directory import BEST_CHECKPOINT, LAST_CHECKPOINT
from anytell.training.task import Objective, Task

logger = logging.getLogger(__name__)

MIN_TOKENS_TO_COMPILE = 6_000_000  # per run; compilation takes one to three minutes
LOG_INTERVAL_STEPS = 10


def should_use_bf16(recipe: TrainingOptions, device: torch.device) -> bool:
    return has_native_bf16(device) if recipe.precision == "auto" else recipe.precision == "bf16"


def disable_malloc_trim() -> None:
    """Stop glibc from returning freed memory to the OS, which would page-fault the activations on every step."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4  # mallopt parameter numbers, from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(m_trim_threshold, 2**31 - 1)
        libc.mallopt(m_mmap_max, 0)


@contextmanager
def enable_compilation(network: nn.Module, recipe: TrainingOptions, total_tokens: int) -> Iterator[None]:
    """Compile the Transformer layers and activate `torch.compile` functions, if `recipe.compile` selects that."""
    layers = [module for module in network.modules() if isinstance(module, TransformerLayer)]
    is_beneficial = layers and total_tokens > MIN_TOKENS_TO_COMPILE and shutil.which("g++")
    if not (recipe.compile == "yes" or (recipe.compile == "auto" and is_beneficial)):
        yield
        return
    for layer in layers:
        # The pattern matcher would replace the matmuls of `compute_attention` with the slower bf16 SDPA kernel.
        layer.compile(dynamic=True, options={"pattern_matcher": False})
    with torch.compiler.set_stance("default"):
        yield


@contextmanager
def defer_termination() -> Iterator[list[int]]:
    """Yield a list that receives the first SIGINT or SIGTERM, which is raised again on exit.

    A second signal takes effect at once. Only the main thread can handle signals.
    """
    received_signals: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    original_handlers = {
        number: handler
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main_thread and (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN)
    }

    def restore_handlers() -> None:
        for number, handler in original_handlers.items():
            signal.signal(number, handler)

    def record_signal(number: int, _frame: object) -> None:
        received_signals.append(number)
        restore_handlers()

    for number in original_handlers:
        signal.signal(number, record_signal)
    try:
        yield received_signals
    finally:
        restore_handlers()
    if received_signals:
        signal.raise_signal(received_signals[0])


class Trainer:
    """Data-parallel training loop with validation, early stopping and checkpointing.

    Batches and random numbers are functions of the seed and the step, so resuming is exact. Each batch is sharded
    across the processes, so the global batch does not depend on the process count.
    """

    def __init__(self, task: Task, recipe: TrainingOptions, output_directory: Path, accelerator: Accelerator) -> None:
        self.task = task
        self.recipe = recipe
        self.output_directory = output_directory
        self.accelerator = accelerator
        self.network = task.network.to(accelerator.device)
        self.optimizers = create_optimizers(self.network, recipe, task.learning_rate_scales)
        self.checkpoint_path = output_directory / LAST_CHECKPOINT
        self.progress = Progress(compute_digest([objective.lengths.tobytes() for objective in task.objectives]))
        self.steps_per_epoch = len(self._make_epoch_batches(task.objectives[0], 0)) / recipe.accumulate
        self.total_steps = recipe.steps or math.ceil(recipe.epochs * self.steps_per_epoch)

    def resume(self) -> None:
        """Load the last checkpoint, if there is one. Extending a run resets its early stopping counter."""
        if self.checkpoint_path.exists():
            self.progress = load_checkpoint(self.checkpoint_path, self.network, self.optimizers, self.progress.data)
        if 0 < self.progress.total_steps < self.total_steps:
            self.progress.stale = 0
        self.progress.total_steps = self.total_steps

    def _make_epoch_batches(self, objective: Objective, epoch: int) -> list[np.ndarray]:
        return objective.make_batches(self.recipe.batch_tokens, np.random.default_rng([self.recipe.seed, epoch]))

    def _iter_batches(self, objective: Objective) -> Iterator[np.ndarray]:
        """Return an infinite iterator over the batches of `objective`, starting at the current step."""
        batches = (indices for epoch in count() for indices in self._make_epoch_batches(objective, epoch))
        return islice(batches, self.progress.step * self.recipe.accumulate, None)

    def _all_reduce(self, tensor: Tensor) -> Tensor:
        return self.accelerator.reduce(tensor, "sum") if self.accelerator.num_processes > 1 else tensor

    def _compute_losses(self, objective: Objective, indices: np.ndarray, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return this process's contribution to the mean of each loss term over the global batch."""
        device = self.accelerator.device
        local_indices = indices[self.accelerator.process_index :: self.accelerator.num_processes]
        # A process with an empty shard must still join the all-reduce, so it runs one example with weight 0.
        local_weight = float(len(local_indices) > 0)
        with torch.autocast(device.type, torch.bfloat16, enabled=should_use_bf16(self.recipe, device)):
            losses, local_count = objective.loss(local_indices if len(local_indices) else indices[:1], rng)
        global_count = self._all_reduce(torch.tensor(local_count * local_weight, device=device))
        return {name: loss * (local_weight / global_count) for name, loss in losses.items()}

    def _sum_weighted_losses(self, losses: dict[str, Tensor]) -> Tensor:
        return torch.stack([loss * self.task.loss_weights.get(name, 1.0) for name, loss in losses.items()]).sum()

    def _train_step(self, batch_iterators: list[Iterator[np.ndarray]]) -> list[tuple[str, float]]:
        """Run one optimizer step, and return each batch's loss terms and token count as (name, value) pairs."""
        rng = np.random.default_rng([self.recipe.seed, self.progress.step, self.accelerator.process_index])
        torch.manual_seed(int(rng.integers(2**62)))
        metrics: list[tuple[str, float]] = []
        for objective, batches in zip(self.task.objectives, batch_iterators, strict=True):
            for indices in islice(batches, self.recipe.accumulate):
                if self.progress.step < int(objective.delay * self.total_steps):
                    continue
                losses = self._compute_losses(objective, indices, rng)
                (self._sum_weighted_losses(losses) / self.recipe.accumulate).backward()
                metrics += [(name, self._all_reduce(loss.detach()).item()) for name, loss in losses.items()]
                metrics.append(("tokens", int(objective.lengths[indices].sum())))
        parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        for parameter in parameters:
            parameter.grad = self._all_reduce(torch.zeros_like(parameter) if parameter.grad is None else parameter.grad)
        gradient_norm = nn.utils.clip_grad_norm_(parameters, 1.0)
        if not gradient_norm.isfinite():
            raise AnytellError(
                f"training diverged at step {self.progress.step}: the gradient norm is {gradient_norm.item()}; "
                f"use a learning_rate below {self.recipe.learning_rate}"
            )
        learning_rate = compute_learning_rate(self.recipe, self.progress.step, self.total_steps)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * group["lr_scale"]
            optimizer.step()
            optimizer.zero_grad()
        self.progress.step += 1
        return metrics

    @contextmanager
    def _evaluation_mode(self) -> Iterator[None]:
        self.network.eval()
        torch.manual_seed(0)
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
        self.network.train()

    def compute_validation_loss(self) -> float:
        """Return the token-weighted validation loss of the current weights."""
        rng = np.random.default_rng(0)
        loss_sum, token_count = 0.0, 0
        with self._evaluation_mode():
            for objective in self.task.validation:
                for indices in self._make_epoch_batches(objective, 0):
                    batch_tokens = int(objective.lengths[indices].sum())
                    local_loss = self._sum_weighted_losses(self._compute_losses(objective, indices, rng))
                    loss_sum += self._all_reduce(local_loss).item() * batch_tokens
                    token_count += batch_tokens
        return loss_sum / token_count

    def _run_validation(self) -> dict[str, float]:
        """Return the validation loss and metric, and save the weights if they are the best; the loss breaks ties."""
        loss, score, progress = self.compute_validation_loss(), 0.0, self.progress
        metrics = {"validation": loss}
        if metric := self.task.metric:
            with self._evaluation_mode():
                local_score = metric.compute() if self.accelerator.is_main_process else 0.0
            score = self._all_reduce(torch.tensor(float(local_score), device=self.accelerator.device)).item()
            metrics[metric.name] = score
        progress.stale += 1
        if progress.best is None or (score, -loss) > (progress.best_score, -progress.best):
            progress.best, progress.best_score, progress.stale = loss, score, 0
            self._save_weights(BEST_CHECKPOINT.stem)
        return metrics

    def _save_weights(self, stem: str) -> None:
        if self.accelerator.is_main_process:
            save_weights(self.output_directory / BEST_CHECKPOINT.with_stem(stem), self.network)

    def _is_interval_end(self, interval_steps: float) -> bool:
        """Return whether the last step reached a multiple of `interval_steps`, which may be fractional."""
        step = self.progress.step
        return int(step / interval_steps + 1e-9) > int((step - 1) / interval_steps + 1e-9)

    @property
    def is_finished(self) -> bool:
        return self.progress.step >= self.total_steps or self.progress.stale >= (self.recipe.patience or math.inf)

    def run(self) -> None:
        """Train from the current step, then load the best checkpoint. SIGINT and SIGTERM write a checkpoint first."""
        is_main_process = self.accelerator.is_main_process
        if not self.is_finished:
            total_tokens = self.total_steps * self.recipe.accumulate * self.recipe.batch_tokens
            log = closing(MetricsLog(self.output_directory, self.progress.step)) if is_main_process else nullcontext()
            with (
                defer_termination() as received_signals,
                log as metrics_log,
                enable_compilation(self.network, self.recipe, total_tokens),
            ):
                self._run_steps(metrics_log, received_signals)
            if not self.is_finished:  # another process received the signal, or the host's handler returned
                raise AnytellError(f"training was interrupted at step {self.progress.step} of {self.total_steps}")
        self.accelerator.wait_for_everyone()
        if is_main_process:
            load_weights(self.output_directory / BEST_CHECKPOINT, self.network.eval())

    def _run_steps(self, metrics_log: MetricsLog | None, received_signals: list[int]) -> None:
        """Train until the run is finished or any process has received a signal."""
        recipe, progress, is_main_process = self.recipe, self.progress, self.accelerator.is_main_process
        batch_iterators = [self._iter_batches(objective) for objective in self.task.objectives]
        self.network.train()
        last_checkpoint_time = last_log_time = time.monotonic()
        pending_metrics: dict[str, list[float]] = defaultdict(list)
        displayed_metrics: dict[str, float] = {}
        progress_bar = track_progress(
            f"training {self.output_directory.resolve().name}",
            "step",
            total=self.total_steps,
            initial=progress.step,
            smoothing=0.02,
            disable=not is_main_process,
        )

        def log_metrics(metrics: dict[str, float], **details: float) -> None:
            displayed_metrics.update(metrics)
            progress_bar.set_postfix(displayed_metrics, refresh=False)
            if metrics_log:
                metrics_log.write_record(progress.step, metrics | details)

        is_interrupted = False
        with progress_bar:
            while not (self.is_finished or is_interrupted):
                for name, value in self._train_step(batch_iterators):
                    pending_metrics[name].append(value)
                epoch = progress.step / self.steps_per_epoch
                if progress.step % LOG_INTERVAL_STEPS == 0 or self.is_finished:
                    log_metrics(
                        tokens_per_second=sum(pending_metrics.pop("tokens")) / (time.monotonic() - last_log_time),
                        metrics={name: sum(values) / len(values) for name, values in pending_metrics.items()},
                        learning_rate=compute_learning_rate(recipe, progress.step - 1, self.total_steps),
                        epoch=epoch,
                    )
                    pending_metrics.clear()
                    last_log_time = time.monotonic()
                if self._is_interval_end(self.total_steps / recipe.validations):
                    log_metrics(self._run_validation())
                progress_bar.update()
                if recipe.keep_epochs and self._is_interval_end(self.steps_per_epoch):
                    self._save_weights(f"epoch-{int(epoch + 1e-9)}")
                signal_count = torch.tensor(len(received_signals), device=self.accelerator.device)
                is_interrupted = bool(self._all_reduce(signal_count))
                is_checkpoint_due = time.monotonic() - last_checkpoint_time >= 60 * recipe.checkpoint_minutes
                if is_main_process and (self.is_finished or is_checkpoint_due or is_interrupted):
                    save_checkpoint(self.checkpoint_path, self.network, self.optimizers, progress)
                    last_checkpoint_time = time.monotonic()
        if is_interrupted:
            self.accelerator.wait_for_everyone()  # the launcher kills all processes once one has exited
            if is_main_process:
                logger.warning("wrote a checkpoint at step %d; run the same command to resume", progress.step)
