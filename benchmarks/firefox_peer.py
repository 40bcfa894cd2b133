"""Time fxtranslate or slimt on a JSON job from standard input. Invoked by `against_firefox.py`; runs on Python 3.11."""

import importlib.util
import json
import sys
import time
from pathlib import Path


def load_fxtranslate(job):
    from fxtranslate import Translator

    contents = [Path(path).read_bytes() for path in job["paths"]]
    translator = Translator(*contents[:3], shortlist=contents[3] if job["shortlist"] else None)
    return lambda sentences: [translator.translate(sentence) for sentence in sentences]


def load_slimt(job):
    """Load only slimt's compiled module, because importing the package contacts two hosts."""
    library_path = next(Path(importlib.util.find_spec("slimt").origin).parent.glob("_slimt*.so"))
    spec = importlib.util.spec_from_file_location("_slimt", library_path)
    slimt = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(slimt)
    config = slimt.Config()
    config.decoder_layers = job["decoder_layers"]
    model_path, vocabulary_path, _, shortlist_path = job["paths"]
    model = slimt.Model(config, slimt.Package(model=model_path, vocabulary=vocabulary_path, shortlist=shortlist_path))
    service = slimt.Service(workers=job["workers"], cache_size=0)
    return lambda sentences: [result.target.text for result in service.translate(model, sentences, html=False)]


def main():
    job = json.load(sys.stdin)
    translate = {"fxtranslate": load_fxtranslate, "slimt": load_slimt}[job["engine"]](job)
    translate(job["sentences"][:1])
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    outputs = translate(job["sentences"])
    json.dump([outputs, time.perf_counter() - start_time, time.process_time() - start_cpu_time], sys.stdout)


if __name__ == "__main__":
    main()
