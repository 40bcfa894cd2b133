"""A run's metrics, as JSON Lines and as TensorBoard event files."""

import json
from datetime import UTC, datetime
from pathlib import Path

from tensorboardX import SummaryWriter

from anytell.training.run_directory import LOG_DIRECTORY


class MetricsLog:
    """Appends records to `metrics.jsonl` and to an event file in `logs/`."""

    def __init__(self, output_directory: Path, resumed_step: int) -> None:
        """Discard the records after `resumed_step`, which the run repeats, and an incomplete last line."""
        self.path = output_directory / "metrics.jsonl"
        if self.path.exists():
            lines = self.path.read_text().split("\n")[:-1]
            self.path.write_text("".join(f"{line}\n" for line in lines if json.loads(line)["step"] <= resumed_step))
        # An absolute path, because tensorboardX treats a prefix such as "s3:" as a remote location.
        self.event_writer = SummaryWriter(str(output_directory.resolve() / LOG_DIRECTORY), purge_step=resumed_step + 1)

    def write_record(self, step: int, metrics: dict[str, float]) -> None:
        values = {name: float(f"{value:.6g}") for name, value in metrics.items()}
        record = {"step": step, "time": datetime.now(UTC).isoformat(timespec="seconds")} | values
        with self.path.open("a") as file:
            file.write(f"{json.dumps(record)}\n")
        for name, value in values.items():
            self.event_writer.add_scalar(name, value, step)
        self.event_writer.flush()

    def close(self) -> None:
        self.event_writer.close()
