"""The experiments of Li et al. (section V), and the learning curve against a U-Net."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from mce_monai.cases import Case
from mce_monai.clinical.findings import Row
from mce_monai.clinical.views import standard_view
from mce_monai.datasets.splits import first_patients, patient_folds
from mce_monai.metrics.summaries import grouped
from mce_monai.reproduce.lab import Done, Lab
from mce_monai.reproduce.runs import Run, read_rows
from mce_monai.reproduce.sizes import Size
from mce_monai.reproduce.tuning import Tuner

Runs = dict[str, Run]

FORESTS = ("classic", "position", "entangled", "shape")
PERTURBATIONS = {name: round((level + 1) / 3, 3) for level, name in enumerate("ABCDE")}
LEARNING_RATES = (0.005, 0.0015, 0.015)

_PAPER = ("li2018", "variants/reduced_2d")
_PLAIN_VIEWS = {
    "companion_prob": 0,
    "bend_prob": 0,
    "other_heart_prob": 0,
}  # they need longer than these trainings last
_MANUAL, _MAP, _FIT = "variants/boxes_manual", "variants/score_map", "variants/score_fit"
# Each grid begins with the paper's value, where it has one that applies here.
_ALPHAS = (3000, 1000, 300, 10000)
_TEMPORAL_WEIGHTS = (10, 100, 1000)
_CANNY_SIGMAS = (0.04, 0.08, 0.02)
_ASM_ITERATIONS = (40, 3, 10)
_TRACKERS = {"R": ("registration", "spacing_px", (32, 64, 128)), "OF": ("optical_flow", "attachment", (15, 40, 5))}


class Li2018:
    """Each of `experiments` gives some named runs. They share trainings through the lab, and may all run at once."""

    def __init__(
        self,
        lab: Lab,
        tuner: Tuner,
        size: Size,
        *,
        training: Sequence[Case],
        test: Sequence[Case],
        clips: Sequence[Case],
        distance_views: Collection[str],
    ) -> None:
        self.lab, self.tuner, self.size, self.distance_views = lab, tuner, size, distance_views
        self.everyone, self.training = training, first_patients(training, size.training_patients)
        self.test, self.clips = first_patients(test, size.test_patients), first_patients(clips, size.clip_patients)
        self.folds = patient_folds(self.training, size.folds)
        available = len(grouped(training, "patient"))
        self.curve = {min(count or available, available): steps for count, steps in size.curve_steps.items()}

    def experiments(self) -> list[Callable[[], Runs]]:
        """The longest come first."""
        on_clips: list[Callable[[], Runs]] = [self.sequences, *(partial(self.tracker, name) for name in _TRACKERS)]
        return [
            *(partial(self.against_unet, patients) for patients in reversed(self.curve)),
            self.caffenet,
            self.active_shape,
            *(partial(self.by_depth, kind) for kind in FORESTS),
            self.boxes,
            self.static,
            *(on_clips if self.clips else ()),
        ]

    def train(self, name: str, overlays: Sequence[str], cases: Sequence[Case], **keys: Any) -> Done:
        keys |= {"cases": {"train": tuple(cases), "validation": ()}, "workers": 0, "contact_sheet": False}
        return self.lab.run(f"{name}/training", "myocardium_2d", "train", overlays, **keys)

    def evaluate(self, name: str, overlays: Sequence[str], cases: Sequence[Case], **keys: Any) -> Done:
        return self.lab.run(name, "myocardium_2d", "evaluate", overlays, cases=tuple(cases), figures=False, **keys)

    def tested(self, name: str, model: Done, *overlays: str, **keys: Any) -> Run:
        job = self.evaluate(f"{name}/test", overlays, self.test, model=model.model, **keys)
        return Run(read_rows(job, self.distance_views), [model, job])

    def ours(self, patients: int) -> Done:
        cases = first_patients(self.everyone, patients)
        return self.train(
            f"Ours-{patients}", (), cases, box_steps=self.curve[patients], **_PLAIN_VIEWS, **self.size.forest
        )

    def forest(self, name: str, *overlays: str, cases: Sequence[Case] | None = None, **keys: Any) -> Done:
        """The paper's forest behind the shared box network."""
        keys |= {"model": self.ours(max(self.curve)).model, **self.size.forest}
        return self.train(name, [*_PAPER, "variants/shared_box", *overlays], cases or self.training, **keys)

    def tune(
        self,
        title: str,
        key: str,
        values: Sequence[Any],
        model: Callable[[int], Done],
        overlays: Sequence[str],
        metric: str = "wall_jaccard",
    ) -> dict[str, Any]:
        """The evaluation `key` with its best value, where `model` trains without the given fold."""

        def score(value: Any, fold: int) -> list[Row]:
            name, keys = f"tuning/{title}-{value}-{fold}", {"model": model(fold).model, key: value}
            return read_rows(self.evaluate(name, overlays, self.folds[fold]["validation"], **keys), self.distance_views)

        return {key: self.tuner.on_folds(title, values, len(self.folds), score, metric)}

    def fold_forest(self, fold: int) -> Done:
        return self.forest(f"tuning/forest-{fold}", cases=self.folds[fold]["train"])

    def alpha(self) -> dict[str, Any]:
        return self.tune("alpha", "alpha", _ALPHAS[: self.size.grid_points + 1], self.fold_forest, [_FIT])

    def by_depth(self, kind: str) -> Runs:
        """Figures 4 and 5."""
        model = self.forest(f"RF-{kind}", _MANUAL, *[f"variants/forest_{kind}"] * (kind != "shape"))
        depths = self.size.depths
        *earlier, run = self.lab.each(
            lambda depth: self.tested(f"RF-{kind}/depth-{depth}", model, _MANUAL, _MAP, tree_depth=depth), depths
        )
        run.earlier, run.step = {d: other.rows for d, other in zip(depths, earlier, strict=False)}, depths[-1]
        return {f"RF-{kind}": run}

    def boxes(self) -> Runs:
        """Figure 3. Each forest is trained on the kind of box that it is tested on; `RF-shape` has manual ones."""
        kinds: dict[str, tuple[list[str], dict[str, Any]]] = {
            "BB-none": (["variants/boxes_none"], {}),
            "BB-CNN": ([], {}),
            **{f"BB-{name}": ([_MANUAL], {"box_spread": spread}) for name, spread in PERTURBATIONS.items()},
        }

        def run(name: str) -> Run:
            overlays, keys = kinds[name]
            return self.tested(name, self.forest(name, *overlays, **keys), *overlays, _MAP, **keys)

        return dict(zip(kinds, self.lab.each(run, kinds), strict=True))

    def caffenet(self) -> Runs:
        """Table II, and M2 behind the paper's own network. Its forest sees boxes with the paper's errors."""
        keys = {"box_spread": 1.0, **self.size.caffenet, **self.size.forest}
        model = self.train("M2-CaffeNet", [*_PAPER, _MANUAL], self.training, **keys)
        return {"M2-CaffeNet": self.tested("M2-CaffeNet", model, _FIT, "variants/score_boxes", **self.alpha())}

    def active_shape(self) -> Runs:
        def train(name: str, cases: Sequence[Case]) -> Done:
            return self.train(name, [_MANUAL, "variants/asm_train"], cases)

        overlays, values = [_MANUAL, "variants/asm"], _ASM_ITERATIONS[: self.size.grid_points]
        keys = self.tune(
            "ASM", "iterations", values, lambda f: train(f"tuning/ASM-{f}", self.folds[f]["train"]), overlays
        )
        return {"ASM": self.tested("ASM", train("ASM", self.training), *overlays, **keys)}

    def static(self) -> Runs:
        """Figure 6a and table III."""
        alpha, values = self.alpha(), _CANNY_SIGMAS[: self.size.grid_points]
        sigma = self.tune("M1", "sigma", values, self.fold_forest, ["variants/canny"], "wall_mad_mm")
        runs = {
            "M1": self.tested("M1", self.forest("BB-CNN"), "variants/canny", **sigma),
            "M2": self.tested("M2", self.forest("BB-CNN"), _FIT, "variants/score_boxes", **alpha),
            "M4": self.tested("M4", self.forest("RF-shape", _MANUAL), _MANUAL, _FIT, **alpha),
        }
        training, test = grouped(self.training, "view"), grouped(self.test, "view")

        def one_view(view: str) -> Run:
            model = self.forest(name := f"M3/{standard_view(view)}", cases=training[view])
            job = self.evaluate(f"{name}/test", [_FIT], test[view], model=model.model, **alpha)
            return Run(read_rows(job, self.distance_views), [model, job])

        has_views = len(test) > 1 and set(test) <= set(training) and all("view" in case for case in self.test)
        return runs | ({"M3": _joined(self.lab.each(one_view, test))} if has_views else {})

    def sequences(self) -> Runs:
        """N1 to N3 of figure 6b."""
        alpha, static = self.alpha(), self.forest("BB-CNN")

        def on_clips(name: str, model: Done, cases: Sequence[Case], weight: float) -> Run:
            job = self.evaluate(name, [_FIT], cases, model=model.model, temporal_weight=weight, **alpha)
            return Run(read_rows(job), [model, job])

        def left_out(fold: int) -> Run:
            others, own = splits[fold].values()
            return on_clips(f"N2/{fold}/test", self.forest(f"N2/{fold}", cases=others), own, 0)

        splits, weights = patient_folds(self.clips, len(self.clips)), _TEMPORAL_WEIGHTS[: self.size.grid_points]
        runs = {
            "N1": on_clips("N1/test", static, self.clips, 0),
            "N3": self._best_on_others("N3", weights, lambda w: on_clips(f"N3/{w}", static, self.clips, w)),
        }
        return runs | ({"N2": _joined(self.lab.each(left_out, range(len(splits))))} if len(splits) > 1 else {})

    def tracker(self, name: str) -> Runs:
        """R and OF of figure 6b."""
        overlay, key, values = _TRACKERS[name]

        def run(value: float) -> Run:
            job = self.evaluate(f"{name}/{value}", [f"variants/{overlay}"], self.clips, **{key: value})
            return Run(read_rows(job), [job])

        return {name: self._best_on_others(name, values[: self.size.grid_points], run)}

    def _best_on_others(self, title: str, values: Sequence[float], run: Callable[[float], Run]) -> Run:
        tried = dict(zip(values, self.lab.each(run, values), strict=True))
        rows = self.tuner.out_of_fold(title, {v: r.rows for v, r in tried.items()}, self.size.folds, "wall_jaccard")
        return Run(rows, _joined(list(tried.values())).jobs)

    def against_unet(self, patients: int) -> Runs:
        """One point of the learning curve. The U-Net gets all the processor time that our training took."""

        def unet(name: str, cases: Sequence[Case], cpu_s: float, rate: float) -> Done:
            return self.train(
                name, ["variants/unet_2d_train"], cases, box_cpu_s=cpu_s, learning_rate=rate, **_PLAIN_VIEWS
            )

        def trial(rate: float, fold: int) -> list[Row]:
            model = unet(name := f"tuning/UNet-{rate}", self.folds[fold]["train"], self.size.trial_cpu_s[0], rate)
            return read_rows(
                self.evaluate(f"{name}/test", ["variants/unet_2d"], self.folds[fold]["validation"], model=model.model)
            )

        ours, suffix = self.ours(patients), "" if patients == max(self.curve) else f"-{patients}"
        rate = self.tuner.on_folds("UNet", LEARNING_RATES[: self.size.grid_points], 1, trial, "wall_jaccard")
        peer = unet(f"UNet-{patients}", first_patients(self.everyone, patients), ours.cpu_s, rate)
        runs = {
            f"Ours{suffix}": self.tested(f"Ours-{patients}", ours, _FIT),
            f"UNet{suffix}": self.tested(f"UNet-{patients}", peer, "variants/unet_2d"),
        }
        if not suffix:
            runs["UNet-fit"] = self.tested("UNet-fit", peer, "variants/unet_2d", _FIT)
        return runs


def _joined(runs: Sequence[Run]) -> Run:
    jobs = {job.folder: job for run in runs for job in run.jobs}
    return Run([row for run in runs for row in run.rows], list(jobs.values()))
