"""Tests of the cleanup of a vision-language model's output."""

import pytest

from anytell.runtime.vision_language.descriptions import clean_description


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" In this image we can see a dog. It is brown.", "A dog. It is brown."),
        ("In the center of the picture, there is a plane.", "A plane."),
        ("The video shows a woman cooking.\n\nShe stirs the", "A woman cooking."),
        ("The image shows that sales rose.", "The image shows that sales rose."),
        ('A sign reads "Stop." It is red. It is red.', 'A sign reads "Stop." It is red.'),
        ("The rider wears a helmet and gloves. The rider wears gloves.", "The rider wears a helmet and gloves."),
        ("The left door is red. The right door is red.", "The left door is red. The right door is red."),
        ("The first coat is red. The first coat is not wet.", "The first coat is red. The first coat is not wet."),
        ("3.5", "3.5"),
        ("", ""),
    ],
)
def test_clean_description(text, expected):
    assert clean_description(text) == expected
