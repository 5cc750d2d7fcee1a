import numpy as np
import pytest
from scipy import ndimage, stats
from sklearn.tree import DecisionTreeClassifier

from mce_monai.errors import InputError
from mce_monai.forest.features import Features
from mce_monai.forest.grower import Growth, _best_split
from mce_monai.forest.predictor import Predictor
from mce_monai.forest.stack import fill_box_means, shared_maps
from mce_monai.forest.training import TrainingSet
from mce_monai.forest.trees import Trees

SHAPES = [(23, 31), (9, 14, 11)]


def features_for(shape, **options):
    sizes = [[1] * len(shape), [3, 5, 2][: len(shape)], [40] * len(shape)]
    options = {"tests": {"box_mean": 1, "box_difference": 1, "position": 0.3}, **options}
    return Features(["image"], {"image": sizes}, [4, 3, 2][: len(shape)], **options)


def blobs(shape, seed):
    """Three classes that show only through noise."""
    random = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(random.standard_normal(shape), 3)
    label = np.digitize(field, np.quantile(field, [0.33, 0.66]))
    return np.clip(60 + 60 * label + random.normal(0, 35, shape), 0, 255).astype(np.uint8)[None], label


def grown(shape, features, count=3, outlines=None, **growth):
    data = TrainingSet(features, 3, shape, 12, outlines)
    for slot in range(12):
        data.put(slot, *blobs(shape, slot))
    return Trees.join([data.grow(Growth(**growth), (0, tree), fraction=0.7) for tree in range(count)])


def stack_of(features, image, outlines=()):
    shared = shared_maps(features, image.shape[1:], np.array(outlines))
    own = np.zeros((len(features.map_groups) - len(shared), *shared.shape[1:]), np.uint8)
    fill_box_means(features, image, own)
    return np.concatenate([shared, own])


@pytest.mark.parametrize("shape", SHAPES)
def test_box_means_match_slicing_and_repeat_across_the_padding(shape):
    features, (image, _) = features_for(shape), blobs(shape, 0)
    for size, maps in zip(features.box_sizes["image"], stack_of(features, image)[features.shared_count :], strict=True):
        expected = np.empty(shape)
        for index in np.ndindex(shape):
            expected[index] = image[0][
                tuple(slice(max(i - s // 2, 0), i - s // 2 + s) for i, s in zip(index, size, strict=True))
            ].mean()
        np.testing.assert_allclose(maps, np.pad(expected, [(r, r) for r in features.reach], mode="edge"), atol=0.501)


@pytest.mark.parametrize("shape", SHAPES)
def test_prediction_equals_walking_each_pixel_down_each_tree(shape):
    features, (image, _) = features_for(shape), blobs(shape, 99)
    trees, stack = grown(shape, features), stack_of(features, image).astype(int)
    expected = np.zeros((3, *shape))
    for pixel in np.ndindex(shape):
        for node in trees.roots:
            while trees.branches[node]:
                a, b = (
                    stack[m, *(np.add(pixel, features.reach) + s)]
                    for m, s in zip(trees.maps[node], trees.shifts[node], strict=True)
                )
                node += trees.branches[node] + (a - b > trees.thresholds[node])
            expected[:, *pixel] += trees.votes[node]
    np.testing.assert_allclose(
        Predictor(trees, features, shape)(image[None])[0], expected / expected.sum(axis=0), atol=1e-6
    )
    every_other = (expected / expected.sum(axis=0))[:, *[slice(None, None, 2)] * len(shape)]
    np.testing.assert_allclose(Predictor(trees, features, shape)(image[None], step=2)[0], every_other, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_forest_beats_a_tree_that_sees_one_pixel_on_any_image_shape(shape):
    features, larger = features_for(shape), tuple(size + 5 for size in shape)
    image, label = blobs(larger, 99)
    accuracy = np.mean(Predictor(grown(shape, features, 6), features, larger)(image[None])[0].argmax(axis=0) == label)
    pixelwise = DecisionTreeClassifier(max_depth=3).fit(image.reshape(-1, 1), label.ravel())
    assert accuracy > pixelwise.score(image.reshape(-1, 1), label.ravel()) + 0.04


@pytest.mark.parametrize("seed", range(6))
def test_the_split_is_the_one_with_the_most_information_gain(seed):
    random = np.random.default_rng(seed)
    labels = random.integers(0, 3, 300).astype(np.uint8)
    values = (random.integers(-10, 10, (300, 7)) + labels[:, None] * random.integers(0, 5, 7)).astype(np.int16)

    def entropy(part):
        return len(part) * stats.entropy(np.bincount(part), base=2) if len(part) else 0

    gains = {
        (test, t): (entropy(labels) - entropy(labels[values[:, test] > t]) - entropy(labels[values[:, test] <= t]))
        / 300
        for test in range(7)
        for t in range(-10, 20)
    }
    x_log_x = np.array([n * np.log2(max(n, 1)) for n in range(301)], np.float32)
    test, threshold, gain = _best_split(values, labels, 3, x_log_x, np.empty((3, 32, 7), np.uint32))
    assert gain == pytest.approx(gains[test, threshold], abs=1e-4)
    assert gain == pytest.approx(max(gains.values()), abs=1e-4)


def test_a_shape_model_test_cuts_along_its_outline_and_gets_the_importance():
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    outlines = (np.array([10, 18]) + 7.5 * np.c_[np.cos(angles), np.sin(angles)])[None]
    x, y = np.indices(SHAPES[0])
    label = (np.hypot(x - 10, y - 18) < 7.5).astype(np.uint8)
    features = features_for(SHAPES[0], tests={"box_mean": 1, "position": 1, "shape_model": 1}, shape_count=1)
    data = TrainingSet(features, 2, SHAPES[0], 3, outlines)
    for slot in range(3):
        data.put(slot, blobs(SHAPES[0], slot)[0], label)
    stump = data.grow(Growth(max_depth=1), (0,))
    assert stump.importance() == {"shape_model": 1.0}
    predicted = Predictor(stump, features, SHAPES[0], outlines)(blobs(SHAPES[0], 9)[0][None])[0].argmax(axis=0)
    assert np.mean(predicted == label) > 0.97


def test_tests_without_thresholds_only_compare():
    trees = grown(SHAPES[0], features_for(SHAPES[0], tests={"box_difference": 1}, thresholds=False))
    assert trees.branches.any()
    assert not trees.thresholds.any()


def test_pixels_that_the_context_is_sure_of_keep_its_answer():
    features = Features(["image", "context"], {"image": [[1, 1]], "context": [[1, 1]]}, [2, 2], certainty=0.9)
    channels = np.stack(
        [blobs(SHAPES[0], 0)[0][0], np.repeat([[5] * 10 + [128] * 11 + [250] * 10], 23, axis=0)]
    ).astype(np.uint8)
    data = TrainingSet(features, 2, SHAPES[0], 1)
    data.put(0, channels, np.ones(SHAPES[0], np.uint8))
    result = Predictor(data.grow(Growth(), (0,)), features, SHAPES[0])(channels[None])[0, 1]
    np.testing.assert_allclose(result[0, [0, 15, 30]], [5 / 255, 1, 250 / 255], atol=1e-6)


@pytest.mark.parametrize(
    ("field", "value"), [("branches", 10**6), ("branches", -1), ("maps", 99), ("shifts", -128), ("roots", -1)]
)
def test_trees_that_point_outside_are_refused(field, value):
    features = features_for(SHAPES[0])
    trees = grown(SHAPES[0], features, 1)
    trees.validate(features, 3)
    getattr(trees, field)[0] = value
    with pytest.raises(InputError, match="damaged"):
        trees.validate(features, 3)


@pytest.mark.parametrize("shape", SHAPES)
def test_growing_and_predicting_read_the_same_pixels(shape):
    """A tree grown until its leaves are pure must give each training image its own labels back."""
    features, smaller = features_for(shape), tuple(size - 2 for size in shape)
    images = [blobs(size, seed) for seed, size in enumerate([shape, smaller, shape])]
    data = TrainingSet(features, 3, shape, 3)
    for slot, image in enumerate(images):
        data.put(slot, *image)
    tree = data.grow(Growth(max_depth=99, min_samples=2), (0,))
    for image, label in images:
        np.testing.assert_array_equal(Predictor(tree, features, label.shape)(image[None])[0].argmax(axis=0), label)
