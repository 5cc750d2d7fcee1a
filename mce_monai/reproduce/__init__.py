"""Both papers' experiments, their baselines and a U-Net: the bundles' configs, run with one overlay after another."""
