"""Spherical k-means, in NumPy because `explain` needs it without the train extra."""

import numpy as np

from anytell.runtime.text_encoder import l2_normalize

BLOCK_SIZE = 4096  # rows per similarity matrix, which bounds memory


def run_spherical_kmeans(
    vectors: np.ndarray, centroids: np.ndarray, iteration_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Refine `centroids` on the L2-normalized `vectors`. Return them, and the cluster index of each vector.

    The centroid of an empty cluster stays where it is.
    """
    blocks = np.split(vectors, range(BLOCK_SIZE, len(vectors), BLOCK_SIZE))
    for _ in range(iteration_count):
        assignments = np.concatenate([(block @ centroids.T).argmax(1) for block in blocks])
        centroids = centroids.copy()
        for cluster_index in np.unique(assignments):
            centroids[cluster_index] = l2_normalize(vectors[assignments == cluster_index].sum(0))
    return centroids, assignments
