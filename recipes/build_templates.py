"""Export the packaged graph templates that are stale: python recipes/build_templates.py [--force]."""

import argparse
import tempfile
import zipfile
from pathlib import Path

from anytell.convert import smolvlm
from anytell.convert.templates import TEMPLATE_DIRECTORY
from anytell.convert.translators import TEMPLATES
from anytell.network.export.templates import Template, compute_template_fingerprint, export_template


def write_archive(template: Template, path: Path) -> None:
    """Export `template` to a ZIP archive without timestamps, so that equal graphs give equal archives."""
    with tempfile.TemporaryDirectory() as directory:
        export_template(Path(directory), template)
        with zipfile.ZipFile(path, "w") as archive:
            for graph_path in sorted(Path(directory).glob("*.onnx")):
                archive.writestr(zipfile.ZipInfo(graph_path.name), graph_path.read_bytes(), zipfile.ZIP_DEFLATED, 9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--force", action="store_true", help="export every template, as after a change of exporter")
    args = parser.parse_args()
    current_paths = set()
    for template in [*TEMPLATES, *smolvlm.TEMPLATES]:
        path = TEMPLATE_DIRECTORY / f"{template.name}.{compute_template_fingerprint(template)}.zip"
        current_paths.add(path)
        if args.force or not path.exists():
            write_archive(template, path)
            print(f"wrote {path.name}, {path.stat().st_size:,} bytes", flush=True)
    for path in set(TEMPLATE_DIRECTORY.glob("*.zip")) - current_paths:
        path.unlink()


if __name__ == "__main__":
    main()
