"""The packaged graph templates."""

from dataclasses import replace

import pytest
import torch

from anytell.convert import marian, smolvlm
from anytell.convert.templates import TEMPLATE_DIRECTORY
from anytell.convert.translators import TEMPLATES
from anytell.network import transformer
from anytell.network.export.templates import compute_template_fingerprint


def test_packaged_templates_are_current():
    expected = {
        f"{template.name}.{compute_template_fingerprint(template)}.zip" for template in [*TEMPLATES, *smolvlm.TEMPLATES]
    }
    assert {path.name for path in TEMPLATE_DIRECTORY.iterdir()} == expected, "run python recipes/build_templates.py"


def test_templates_and_shortlists_are_smaller_than_2_mb():
    paths = [*TEMPLATE_DIRECTORY.iterdir(), *TEMPLATE_DIRECTORY.parent.glob("*.npz")]
    assert sum(path.stat().st_size for path in paths) < 2_000_000


def test_fingerprint_changes_with_an_operation_or_a_constant(monkeypatch):
    template = marian.TEMPLATES[0]
    fingerprints = [compute_template_fingerprint(template), compute_template_fingerprint(template)]
    monkeypatch.setitem(transformer.ACTIVATIONS, "silu", torch.tanh)
    fingerprints.append(compute_template_fingerprint(template))
    monkeypatch.setattr(transformer, "MASKED_BIAS", -1e8)
    fingerprints.append(compute_template_fingerprint(template))
    assert fingerprints[0] == fingerprints[1] and len(set(fingerprints)) == 3


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"inputs": {"ids": 100}, "vocabularies": {"all": 90}, "voices": ["fr", "es"]}, True),
        ({"inputs": {"ids": 40_000}}, False),
        ({"vocabularies": {"all": 40_000}}, False),
        ({"end": 7}, False),
        ({"decoder": replace(marian.TEMPLATES[0].config.decoder, heads=4)}, False),
    ],
)
def test_template_supports_only_its_architecture_and_smaller_vocabularies(overrides, expected):
    template = marian.TEMPLATES[0]
    assert template.supports(replace(template, config=replace(template.config, **overrides))) == expected
