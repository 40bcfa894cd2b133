"""Spherical k-means."""

import numpy as np

from anytell.runtime.kmeans import BLOCK_SIZE, run_spherical_kmeans
from anytell.runtime.text_encoder import l2_normalize


def test_kmeans_recovers_clusters_and_keeps_the_centroid_of_an_empty_one():
    rng = np.random.default_rng(0)
    labels = np.arange(BLOCK_SIZE + 10) % 2
    vectors = l2_normalize(np.eye(3)[labels] + rng.normal(0, 0.1, (len(labels), 3)))
    centroids, assignments = run_spherical_kmeans(vectors, np.stack([*vectors[:2], [0, 0, 1]]), iteration_count=2)
    np.testing.assert_array_equal(assignments, labels)
    np.testing.assert_allclose(centroids, np.eye(3), atol=0.02)
