"""LightGBM's trees as flat arrays, and the compiled walk that gives LightGBM's own raw scores.

The last two inputs describe the offer: its depth of discount and its index. A path is shared by all of a
session's offers until it meets one of those, so most trees are walked once.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from offerpilot.jit import compiled, inner, laid_out

OFFER_INPUTS = 2
LEAF = 2**30  # a leaf's "feature", beyond any real one
# Bits of LightGBM's decision_type.
CATEGORICAL, DEFAULT_LEFT, MISSING_IS_NAN = 1, 2, 8
NODE = np.dtype(
    [
        ("threshold", "f8"),
        ("value", "f8"),  # the mean score of the training rows that reached it
        ("children", "u4", 2),  # left, right
        ("feature", "u4"),
        ("missing", "u4"),  # the side that NaN takes
        ("first_word", "u4"),  # of the bit set of categories that go left
        ("words", "u4"),  # 0 for a numeric split
    ],
    align=True,
)


class Forest(NamedTuple):
    nodes: np.ndarray
    roots: np.ndarray
    bits: np.ndarray


@dataclass(frozen=True)
class Trees:
    """A booster in LightGBM's text format, or a constant where there was too little to learn from."""

    text: str = ""
    constant: float = 0.0

    @cached_property
    def forest(self) -> Forest:
        blocks = self.text.partition("end of trees")[0].split("\nTree=")[1:]
        trees = [dict(line.split("=", 1) for line in block.splitlines() if "=" in line) for block in blocks]
        nodes: list[tuple] = []
        roots, bits = [], list[int]()
        for tree in trees or [{"leaf_value": repr(self.constant)}]:
            roots.append(len(nodes))
            nodes += _nodes(tree, len(nodes), len(bits))
            bits += map(int, tree.get("cat_threshold", "").split())
        return Forest(np.array(nodes, NODE), np.array(roots, np.uint32), np.array(bits, np.uint32))


def _nodes(tree: dict[str, str], first_node: int, first_word: int) -> list[tuple]:
    """One tree's splits and then its leaves. LightGBM numbers leaf k as ~k."""
    names = "split_feature", "threshold", "internal_value", "decision_type", "left_child", "right_child"
    splits = list(zip(*(tree.get(name, "").split() for name in names), strict=False))
    bounds = [int(bound) for bound in tree.get("cat_boundaries", "").split()]
    nodes: list[tuple] = []
    for feature, threshold, value, kind, *sides in splits:
        children = [first_node + (side if side >= 0 else len(splits) + ~side) for side in map(int, sides)]
        if int(kind) & CATEGORICAL:
            start, stop = bounds[int(threshold) : int(threshold) + 2]
            rule = True, first_word + start, stop - start
        elif int(kind) & MISSING_IS_NAN:
            rule = not int(kind) & DEFAULT_LEFT, 0, 0
        else:  # training saw no NaN here, and LightGBM then reads one as 0
            rule = float(threshold) < 0, 0, 0
        nodes.append((float(threshold), float(value), children, int(feature), *rule))
    return nodes + [(0.0, float(value), [0, 0], LEAF, 0, 0, 0) for value in tree["leaf_value"].split()]


@inner
def _child(forest: Forest, at: int, value: float) -> int:
    node = forest.nodes[at]
    if value != value:
        side = int(node.missing)
    elif node.words:
        code = int(value)
        known = 0 <= code >> 5 < node.words
        side = 0 if known and forest.bits[node.first_word + (code >> 5)] >> (code & 31) & 1 else 1
    else:
        side = int(value > node.threshold)
    return node.children[np.uint32(side)]


@inner
def _walk(forest: Forest, at: int, row: np.ndarray, depth: float, index: float) -> int:
    """One step down, for one offer."""
    feature = forest.nodes[at].feature
    return _child(forest, at, row[feature] if feature < len(row) else depth if feature == len(row) else index)


@inner
def raw_scores(
    forest: Forest, row: np.ndarray, depths: np.ndarray, indices: np.ndarray, scores: np.ndarray
) -> None:
    """Write the score of each offer. A retired one has a depth, and NaN for its index."""
    shared, nodes = 0.0, forest.nodes
    for offer in range(len(depths)):
        scores[offer] = 0.0
    for at in forest.roots:
        while nodes[at].feature < len(row):
            at = _child(forest, at, row[nodes[at].feature])
        if nodes[at].feature == LEAF:
            shared += nodes[at].value
            continue
        for offer in range(len(depths)):
            leaf = at
            while nodes[leaf].feature != LEAF:
                leaf = _walk(forest, leaf, row, depths[offer], indices[offer])
            scores[offer] += nodes[leaf].value
    for offer in range(len(depths)):
        scores[offer] += shared


@inner
def attribute(
    forest: Forest, row: np.ndarray, depth: float, index: float, weight: float, effects: np.ndarray
) -> None:
    """Credit each feature with what its splits moved the score by (Saabas's method), times `weight`."""
    nodes = forest.nodes
    for at in forest.roots:
        while nodes[at].feature != LEAF:
            child = _walk(forest, at, row, depth, index)
            if nodes[at].feature < len(row):
                effects[nodes[at].feature] += weight * (nodes[child].value - nodes[at].value)
            at = child


def scores_of(trees: Trees, inputs: np.ndarray) -> np.ndarray:
    """The raw score of each row of float32 inputs, the offer's among them."""
    scores = np.empty((len(inputs), 1))
    _score_rows(trees.forest, laid_out(inputs), scores)
    return scores[:, 0]


@compiled
def _score_rows(forest: Forest, inputs: np.ndarray, scores: np.ndarray) -> None:
    for i in range(len(inputs)):
        row = inputs[i]
        raw_scores(forest, row[:-OFFER_INPUTS], row[-OFFER_INPUTS:-1], row[-1:], scores[i])
