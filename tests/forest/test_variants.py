import numpy as np
from scipy import ndimage

from mce_monai.forest.entangled import EntangledPredictor, EntangledSet
from mce_monai.forest.features import Features
from mce_monai.forest.grower import Growth
from mce_monai.forest.predictor import Predictor
from mce_monai.forest.stack import fill_box_means, shared_maps
from mce_monai.forest.training import TrainingSet
from mce_monai.forest.trees import Trees

SHAPE, DEPTHS = (30, 26), [2, 4]
SIZES, TESTS = {"image": [[1, 1]], "context": [[1, 1], [5, 5]]}, {"box_mean": 1, "context_mean": 1, "position": 0.2}
PLAIN = Features(["image"], SIZES, [2, 2], TESTS)
ENTANGLED = Features(["image", "context", "context"], SIZES, [2, 2], TESTS, entangled_depths=DEPTHS)


def blob(seed):
    random = np.random.default_rng(seed)
    label = (ndimage.gaussian_filter(random.standard_normal(SHAPE), 4) > 0).astype(int)
    return np.clip(100 + 40 * label + random.normal(0, 45, SHAPE), 0, 255).astype(np.uint8)[None], label


def grown(kind, features, count=1):
    data = kind(features, 2, SHAPE, 20)
    for slot in range(20):
        data.put(slot, *blob(slot))
    return Trees.join([data.grow(Growth(max_depth=7, candidates=30), (tree,)) for tree in range(count)])


def walked(trees, features, channels, depth):
    """The last class's probability by one tree, a pixel at a time, stopping at `depth`."""
    own = np.zeros((len(features.map_groups) - features.shared_count, *features.padded(SHAPE)), np.uint8)
    fill_box_means(features, channels, own)
    stack, out = np.concatenate([shared_maps(features, SHAPE, np.zeros(0)), own]).astype(int), np.zeros(SHAPE)
    for pixel in np.ndindex(SHAPE):
        node = 0
        for _ in range(depth):
            a, b = (
                stack[m, *(pixel + shift + 2)] for m, shift in zip(trees.maps[node], trees.shifts[node], strict=True)
            )
            node += trees.branches[node] and trees.branches[node] + (a - b > trees.thresholds[node])
        out[pixel] = trees.votes[node, 1] / trees.votes[node].sum()
    return out


def test_a_pruned_tree_answers_as_its_nodes_at_that_depth_do():
    trees, image = grown(TrainingSet, PLAIN), blob(99)[0]
    for depth in (1, 3):
        found = Predictor(trees.pruned(depth), PLAIN, SHAPE)(image[None])[0, 1]
        np.testing.assert_allclose(found, walked(trees, PLAIN, image, depth), atol=1e-6)


def test_an_entangled_tree_reads_only_maps_of_its_own_earlier_levels():
    trees, image = grown(EntangledSet, ENTANGLED), blob(99)[0]
    trees.validate(ENTANGLED, 2)
    channels = np.concatenate([image, 0 * image, 0 * image])
    for channel, depth in enumerate(DEPTHS, start=1):
        assert trees.maps[trees.level(depth - 1)].max() < ENTANGLED.shared_count + 2 * channel - 1
        channels[channel] = np.rint(255 * walked(trees, ENTANGLED, channels, depth))
    found = EntangledPredictor(trees, ENTANGLED, SHAPE)(image[None])[0, 1]
    np.testing.assert_allclose(found, walked(trees, ENTANGLED, channels, 99), atol=1e-6)


def test_entanglement_helps_where_single_pixels_say_little():
    images, labels = map(np.stack, zip(*map(blob, range(50, 60)), strict=True))
    plain = Predictor(grown(TrainingSet, PLAIN, 2), PLAIN, SHAPE)(images)
    entangled = EntangledPredictor(grown(EntangledSet, ENTANGLED, 2), ENTANGLED, SHAPE)(images)
    assert np.mean(entangled.argmax(axis=1) == labels) > np.mean(plain.argmax(axis=1) == labels) + 0.04
