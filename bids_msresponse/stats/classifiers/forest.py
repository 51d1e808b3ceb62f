"""The paper's extremely randomised trees (100 trees, Gini, √features, balanced), on bit sets.

The method is that of Geurts, Ernst and Wehenkel (2006), as scikit-learn has it: each node tries one
random cut in each of a few random features, and keeps the one that lowers the Gini impurity most.

Trajectories take five values, so a node's rows are a few machine words and a split is a mask and a
bit count. Only nodes that hold a test row are grown: the others cannot change a prediction. Each
node draws from its own random stream, so which nodes are grown changes none of them.
The `search` part of ``benchmarks/speed.py`` times it against scikit-learn.
"""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

TREES = 100
CUTS = 4  # Between the values -2 to 2.
UNROLLED_WORDS = 2
ONE = np.uint64(1)
SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # Odd, so it takes no random state to 0.


def _count_bits(context: Any, word: Any) -> Any:
    return numba.int64(numba.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


_popcount: Any = intrinsic(_count_bits)


@numba.njit(cache=True, nogil=True, inline="always")
def _xorshift(state: np.uint64) -> np.uint64:
    """Marsaglia's xorshift64."""
    state ^= state << np.uint64(13)
    state ^= state >> np.uint64(7)
    return state ^ (state << np.uint64(17))


@numba.njit(cache=True, nogil=True, inline="always")
def _draw_below(random: np.uint64, count: int) -> np.signedinteger:
    """A number in [0, count) from the low 24 bits."""
    return (numba.int64(random & np.uint64(0xFFFFFF)) * count) >> 24


@numba.njit(cache=True, nogil=True)
def _pack(features: np.ndarray, rows: np.ndarray, words: int) -> tuple[np.ndarray, np.ndarray]:
    """Bit sets over `rows`: those above each (feature, cut), and all of them."""
    above = np.zeros((features.shape[1], CUTS, words), np.uint64)
    every = np.zeros(words, np.uint64)
    for position, row in enumerate(rows):
        word, bit = position >> 6, ONE << np.uint64(position & 63)
        every[word] |= bit
        for feature in range(features.shape[1]):
            for cut in range(features[row, feature] + 2):
                above[feature, cut, word] |= bit
    return above, every


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _forest(
    features: np.ndarray,
    label: np.ndarray,
    train: np.ndarray,
    test: np.ndarray,
    state: np.uint64,
    train_words: Any,
    test_words: Any,
) -> np.ndarray:
    """The mean leaf share of positives for each test row.

    Each tree is grown depth first, on a stack whose entries are a node's training rows (`node`),
    its test rows (`test_node`), its counts of rows and of positives, and its random state. It is
    one function because calls between compiled functions would pass these arrays at every node.

    Only the lengths of the `words` arguments count. As tuples they are compiled in as constants.
    """
    words, n_test_words, count = len(train_words), len(test_words), features.shape[1]
    above, all_train = _pack(features, train, words)
    test_above, all_test = _pack(features, test, n_test_words)
    positive = _pack(4 * label.reshape(-1, 1) - 2, train, words)[0][0, 0]
    positives = label[train].sum()
    positive_weight = (len(train) - positives) / positives
    max_features, order = max(int(np.sqrt(count)), 1), np.arange(count)
    depth = min(len(train), CUTS * count) + 2
    node, test_node = (
        np.empty((depth, words), np.uint64),
        np.empty((depth, n_test_words), np.uint64),
    )
    sizes, votes = np.empty((depth, 2), np.int64), np.zeros(len(test))
    states, picks, root = np.empty(depth, np.uint64), np.empty(count, np.int64), state
    for _ in range(TREES):
        root = _xorshift(root)
        states[0] = root * SCRAMBLE
        for w in range(words):
            node[0, w] = all_train[w]
        for w in range(n_test_words):
            test_node[0, w] = all_test[w]
        sizes[0, 0], sizes[0, 1], top = len(train), positives, 0
        while top >= 0:
            size, node_positives, state = sizes[top, 0], sizes[top, 1], states[top]
            best, feature, cut, upper, upper_positives = -1.0, -1, 0, 0, 0
            drawn, usable = 0, 0 if node_positives in (0, size) else count
            # As in scikit-learn, constant features use up tries, but one usable feature is found.
            while drawn < usable and (drawn < max_features or feature < 0):
                state = _xorshift(state)
                pick = drawn + _draw_below(state, count - drawn)
                f = order[pick]
                order[pick], picks[drawn] = order[drawn], pick
                drawn += 1
                # The node's values of this feature run from the cut `lowest` to `highest`.
                lowest = highest = 0
                for c in range(CUTS):
                    over = under = np.uint64(0)
                    for w in range(words):
                        over |= node[top, w] & above[f, c, w]
                        under |= node[top, w] & ~above[f, c, w]
                    lowest += under == 0
                    highest += over != 0
                if lowest == highest:
                    continue
                c = lowest + _draw_below(state >> np.uint64(32), highest - lowest)
                n = g = 0
                for w in range(words):
                    rows = node[top, w] & above[f, c, w]
                    n += _popcount(rows)
                    g += _popcount(rows & positive[w])
                # The weighted positives and the negatives above the cut, and then below it. The
                # larger `purity`, the smaller the children's summed Gini impurity.
                a, b, x, y = (
                    positive_weight * g,
                    n - g,
                    positive_weight * (node_positives - g),
                    size - n - node_positives + g,
                )
                purity = ((a * a + b * b) * (x + y) + (x * x + y * y) * (a + b)) / (
                    (a + b) * (x + y)
                )
                if purity > best:
                    best, feature, cut, upper, upper_positives = purity, f, c, n, g
            for k in range(drawn):
                order[picks[k]] = picks[k]
            if feature < 0:  # A leaf, which gives each of its test rows its share of positives.
                if node_positives:
                    share = (
                        positive_weight
                        * node_positives
                        / (positive_weight * node_positives + size - node_positives)
                    )
                    for w in range(n_test_words):
                        pending = test_node[top, w]
                        while pending:
                            votes[64 * w + _popcount(~pending & (pending - ONE))] += share
                            pending &= pending - ONE
                top -= 1
                continue
            # The lower child replaces this node and the upper goes above, if they can get votes.
            any_lower = any_upper = np.uint64(0)
            for w in range(n_test_words):
                any_lower |= test_node[top, w] & ~test_above[feature, cut, w]
                any_upper |= test_node[top, w] & test_above[feature, cut, w]
            keep_lower = any_lower != 0 and node_positives > upper_positives
            to = top + keep_lower
            for w in range(words):
                rows = node[top, w]
                node[top, w] = rows & ~above[feature, cut, w]
                node[to, w] = rows & above[feature, cut, w]
            for w in range(n_test_words):
                rows = test_node[top, w]
                test_node[top, w] = rows & ~test_above[feature, cut, w]
                test_node[to, w] = rows & test_above[feature, cut, w]
            sizes[top, 0], sizes[top, 1] = size - upper, node_positives - upper_positives
            sizes[to, 0], sizes[to, 1] = upper, upper_positives
            states[top] = state
            states[to] = state * SCRAMBLE
            top = to - (any_upper == 0 or upper_positives == 0)
    return votes / TREES


@numba.njit(cache=True, nogil=True)
def _fit_splits(
    features: np.ndarray, label: np.ndarray, train: np.ndarray, test: np.ndarray, seeds: np.ndarray
) -> np.ndarray:
    scores = np.zeros(test.shape)
    for split in range(len(train)):
        fitted, asked = np.flatnonzero(train[split]), np.flatnonzero(test[split])
        if not 0 < label[fitted].sum() < len(fitted):
            continue
        if len(fitted) <= 64 * UNROLLED_WORDS and len(asked) <= 64:
            votes = _forest(features, label, fitted, asked, seeds[split], (0, 0), (0,))
        else:
            words, n_test_words = (
                np.empty((len(fitted) + 63) // 64),
                np.empty((len(asked) + 63) // 64),
            )
            votes = _forest(features, label, fitted, asked, seeds[split], words, n_test_words)
        scores[split][asked] = votes - 0.5
    return scores


def forest_scores(
    features: np.ndarray, label: np.ndarray, train: np.ndarray, test: np.ndarray, seed: int = 0
) -> np.ndarray:
    """Grow one forest for each split.

    Parameters
    ----------
    features : (row, feature) array of whole numbers from -2 to 2
    label : (row,) bool array
    train, test : (split, row) bool arrays

    Returns
    -------
    (split, row) array
        The probability of a true label, less one half, for the test rows; 0 elsewhere.
    """
    seeds = np.random.default_rng(seed).integers(1, 2**63, len(train), np.uint64)
    trajectories = np.ascontiguousarray(features, np.int8)
    return _fit_splits(trajectories, label.astype(np.int64), train, test, seeds)
