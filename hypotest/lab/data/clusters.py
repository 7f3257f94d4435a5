"""Clusters: groups of examples that are not independent, such as the prompts that are made from one template.

The plan's `cluster` option names a column, and examples that share a value in it form a cluster. Whatever divides the
examples at random keeps each cluster whole. That holds for a test split that is drawn at random from the data, for a
fraction of a split (such as `part: [0, 0.2]`), and for the blocks from which the analysis estimates its uncertainty.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count
from hypotest.spec.notes import Note

ClusterNames = NDArray[np.str_]
"""For each example, its value in the column that defines the clusters."""


def parse_cluster_names(entries: Iterable[Any], column: str, get_location: Callable[[int], str]) -> ClusterNames:
    """Return the entries of the cluster column as text, so that 7, 7.0 and "7" name the same cluster.

    Args:
        entries: The column's value for each example.
        column: The column's name, for error messages.
        get_location: Returns the file and row of the example at a position, for error messages.

    Raises:
        InputError: If an entry is missing, or is not a single text or number.
    """
    names = []
    for position, entry in enumerate(entries):
        if isinstance(entry, float) and entry.is_integer():
            entry = int(entry)
        is_nan = isinstance(entry, float) and np.isnan(entry)
        if entry is None or is_nan or isinstance(entry, list | dict) or not str(entry).strip():
            raise InputError(
                f'{get_location(position)}: "{column}" does not name a cluster for this example.',
                "Give each example one text or number. An example that is unrelated to all others gets a value of its "
                "own.",
                code="missing_cluster",
                where=("cluster",),
            )
        names.append(str(entry).strip())
    return np.array(names)


def describe_clusters(column: str, test: ClusterNames, train: ClusterNames | None) -> Note:
    """Return the report's sentences on the clusters. `train` is None unless the data came with both splits."""
    num_shared = 0 if train is None else len(np.intersect1d(train, test))
    shared = f", of which {num_shared:,} also occur in the training split" if num_shared else ""
    return Note(
        "examples_clustered",
        f'Examples with the same "{column}" form a cluster, and each cluster counts as one observation. The test split '
        f"has {format_count(len(np.unique(test)), 'cluster')}{shared}.",
    )


def number_clusters(*groupings: NDArray[Any]) -> NDArray[np.intp]:
    """Return each example's cluster as a number from 0, with the clusters in the order of their first examples.

    Each grouping has one value for each example. Two examples are in the same cluster if they share a value in any
    grouping, or if other examples link them in that way.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count = len(groupings[0])
    # The graph links each example to the first example that has the same value.
    examples = np.tile(np.arange(count), len(groupings))
    first_examples = np.concatenate([find_first_occurrences(values) for values in groupings])
    graph = coo_array((np.ones(len(examples)), (examples, first_examples)), shape=(count, count))
    _, components = connected_components(graph, directed=False)
    # Label each example by the first example of its cluster, and then replace these labels by their ranks.
    _, numbers = np.unique(find_first_occurrences(components), return_inverse=True)
    return numbers


def find_first_occurrences(values: NDArray[Any]) -> NDArray[np.intp]:
    """Return, for each value, the position at which it first occurs."""
    _, first_positions, unique_indices = np.unique(values, return_index=True, return_inverse=True)
    return first_positions[unique_indices]


def apply_to_whole_clusters(
    draw: Callable[[NDArray[np.int64]], NDArray[Any]], labels: NDArray[np.int64], clusters: NDArray[Any] | None
) -> NDArray[Any]:
    """Draw one value for each cluster, and return the value of each example's cluster.

    Args:
        draw: Returns a random value for each of the given labels. A cluster has the label of its first example.
        labels: The label of each example.
        clusters: The cluster of each example. If this is None, a value is drawn for each example.
    """
    if clusters is None:
        return draw(labels)
    first_positions, cluster_of_example = np.unique(find_first_occurrences(clusters), return_inverse=True)
    return draw(labels[first_positions])[cluster_of_example]
