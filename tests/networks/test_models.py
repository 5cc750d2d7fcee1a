import numpy as np
import pytest
import torch
from phantoms import ROOT

from mce_monai.errors import InputError
from mce_monai.networks import AutocontextModel, CaffeNet, DenseBoxNet, MyocardiumModel
from mce_monai.networks.stored import unpacked

SHIPPED = ROOT / "bundles" / "myocardium_2d" / "models" / "bmode.pt"
IMAGES = torch.from_numpy(np.random.default_rng(0).integers(0, 120, (1, 3, 96, 128)).astype(np.uint8))


def test_an_untrained_model_takes_the_size_and_settings_of_a_state_dict(tmp_path):
    model = MyocardiumModel(box_network="caffenet", box_options={"width": 0.01}, crop_size=(8, 8))
    model.load_state_dict(torch.load(SHIPPED, weights_only=True))
    model.save(tmp_path / "copy.pt")
    assert model.settings["crop_size"] == [96, 128]
    assert torch.equal(
        MyocardiumModel.load(tmp_path / "copy.pt").forest(IMAGES), MyocardiumModel.load(SHIPPED).forest(IMAGES)
    )


def test_an_empty_forest_refuses_to_predict():
    with pytest.raises(InputError, match="no trees"):
        MyocardiumModel().forest(IMAGES)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda state: state["forest.maps"].fill_(999), "points outside"),
        (lambda state: state.update({"forest.votes": state["forest.votes"][:5]}), "wrong shape"),
        (lambda state: state.update({"shape_prior.modes": torch.zeros(3, 5, 2)}), "shape prior is damaged"),
        (lambda state: state.pop("forest.thresholds"), "damaged"),
        (lambda state: state.update(_extra_state=unpacked(state["_extra_state"]) | {"format_version": 3}), "newer"),
    ],
)
def test_a_damaged_model_is_refused_when_it_is_loaded(tmp_path, damage, cause):
    state = torch.load(SHIPPED, weights_only=True)
    del state["element_count"]  # a file of version 1 has none, so only the parts' own checks guard it
    damage(state)
    torch.save(state, tmp_path / "model.pt")
    with pytest.raises(InputError, match=cause):
        MyocardiumModel.load(tmp_path / "model.pt")


def test_a_foreign_file_is_refused(tmp_path):
    (tmp_path / "text.pt").write_text("hello")
    with pytest.raises(InputError, match="not a myocardium_2d model"):
        MyocardiumModel.load(tmp_path / "text.pt")
    with pytest.raises(InputError, match="it is a myocardium_2d model"):
        AutocontextModel.load(SHIPPED)


def test_caffenet_has_the_papers_layers_and_averages_55_crops():
    with torch.device("meta"):
        kernels = [tuple(layer.weight.shape) for layer in CaffeNet().layers if hasattr(layer, "weight")]
    assert [shape[0] for shape in kernels] == [96, 256, 384, 384, 256, 4096, 4096, 5]
    network, batches = CaffeNet(0.02).eval(), []
    network.register_forward_hook(lambda _, inputs, output: batches.append(inputs[0].shape))
    with torch.no_grad():
        boxes, _ = network.locate(torch.zeros(1, 1, 256, 358))
    assert batches == [(55, 1, 227, 227)]
    np.testing.assert_allclose(boxes[0, :2], [178.5, 127.5], atol=0.3)


def test_shipped_weights_are_small_enough_to_keep_in_git():
    sizes = [path.stat().st_size for path in ROOT.glob("bundles/*/models/*.pt")]
    assert len(sizes) == 5
    assert max(sizes) < 15e6


def test_the_folded_copy_answers_like_its_network_and_follows_new_weights():
    torch.manual_seed(0)
    views, network = 255 * torch.rand(4, 1, 32, 32), DenseBoxNet(32, (8, 8, 8))
    changes = (
        lambda: None,
        lambda: network.load_state_dict(DenseBoxNet(32, (8, 8, 8)).state_dict()),
        lambda: network.start_from(DenseBoxNet(32, (8, 8, 8))),
        lambda: [network.train()(views) for _ in range(20)],
    )
    for change in changes:
        change()
        with torch.no_grad():
            (_, logits), (_, folded) = network.eval()(views), network.folded()(views)
        assert (folded - logits).abs().max() < 0.1 * logits.std(dim=(0, 2, 3)).max()
    assert not any("_copies" in name for name in network.state_dict())
