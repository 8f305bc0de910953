"""The LightningModule that trains and tests a linear probe at every site."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from lit_hallu.artifacts import open_trained, public_name
from lit_hallu.backbone import Backbone, Head
from lit_hallu.backbone.interventions import Site
from lit_hallu.backbone.loading import image_settings
from lit_hallu.components import Count, Positive, Whole
from lit_hallu.data.counterfactuals import MIN_SHARE
from lit_hallu.data.dataset import Dataset
from lit_hallu.data.pictures import Picture
from lit_hallu.datamodule import Batches, HalluDataModule
from lit_hallu.errors import OptionError, UserError, some
from lit_hallu.lightning_base import FrozenModule
from lit_hallu.metrics.regression import Regression, lbfgs
from lit_hallu.probing.findings import Findings
from lit_hallu.probing.heads import ProbeHeads, Selection, cross_validate, directions, problem_of
from lit_hallu.probing.labels.base import Labels, Tested
from lit_hallu.probing.labels.invented import INVENTED, Invented
from lit_hallu.probing.labels.presence import Presence
from lit_hallu.probing.labels.table import LabelTable
from lit_hallu.probing.linear_probe import LinearProbe
from lit_hallu.probing.migrations import upgrade_checkpoint
from lit_hallu.probing.states import NUMBERS_AT_ONCE, States, expand_sites, site_from
from lit_hallu.probing.tasks import Target, Task
from lit_hallu.progress import progress
from lit_hallu.vlm import PROMPT, VLM

PRESENCE = "presence"
Part = Literal["residual", "attention", "mlp", "head", "heads", "input", "projector", "vision", "encoder"]


def _files(tasks: Sequence[Task]) -> dict[str, str]:
    """The name of each photo's file, by the digest of its bytes."""
    paths = {example.prompt.picture.path for task in tasks for example in task.examples if example.prompt.picture}
    return {Picture(path).key: path.name for path in sorted(paths)}


class LayerwiseProbes(FrozenModule):
    """Linear probes that read a label from the states at many sites of a frozen model.

    `Trainer.fit` first fills the cache of states, and chooses each site's penalty and the best site by
    cross-validation on the training photos, whose score it logs as `held_back/*`. Each training step then takes one
    task's `heads` at a run of sites to their optimum with L-BFGS, so one epoch is all that runs. `Trainer.test` logs
    `probe/*` on other photos, and leaves the intervals and each site's scores in `findings`.

    Args:
        vlm: The frozen model.
        classes: For "presence": by default, all that have `min_train` training photos and `min_test` test pairs.
        train_on: For "presence": "untouched" photos with and without the object, or "pairs" with counterfactuals.
        min_train: For "presence": the fewest training photos of each label.
        max_train: The most training photos of each label. For numbers and for "invented", the most in all.
        min_test: For "presence": the fewest test pairs.
        max_share: For "presence": the largest share of a test photo that the object may cover.
        penalties: The L2 penalties among which cross-validation chooses.
        folds: The number of its folds.
        shuffles: The number of control probes, which learn shuffled labels.
        suffix: For "presence": what follows "Is there a dog in the image?".
        head: A file from `fit`. An edited model is the one probed. A head is scored beside the untouched one.
        seed: Chooses a table's test photos, and the shuffles.
        labels: "presence" or "invented", which take their photos from a `HalluDataModule`; or a table, as a file, a
            DataFrame or a list of dicts. Its columns are `image`, `label`, and optionally `prompt`, `split`, `group`.
        images: For a table: the folder of its photos.
        prompt: For a table: what the model is asked, where a row has no prompt.
        label_type: For a table: "classes" or "numbers". "auto" takes up to ten whole numbers for classes.
        test_share: For a table without `split`: the share of its photos or groups that is tested.
        sites: `Site`s, or names of parts, such as "head" or "vision". By default the states between the layers.
        layers: Of the named parts; by default all.
        tokens: Of the named parts; by default "image", "text" and "last", and for "invented" "generated".

    Example::

        probes = LayerwiseProbes(vlm, labels="labels.csv", images="photos")
        trainer.fit(probes)
        trainer.test(probes)
        probes.findings.metrics["probe/best_accuracy"]
        probes.probe().predict(vlm, "new.jpg")
    """

    def __init__(
        self,
        vlm: VLM,
        classes: Sequence[str] = (),
        train_on: Literal["untouched", "pairs"] = "untouched",
        min_train: Count = 30,
        max_train: Count = 3500,
        min_test: Count = 5,
        max_share: Annotated[float, Field(gt=MIN_SHARE, le=1)] = 0.25,
        penalties: Annotated[Sequence[Positive], Field(min_length=1)] = (1.0, 10.0, 100.0, 1000.0, 10000.0),
        folds: Annotated[int, Field(ge=2)] = 5,
        shuffles: Count = 5,
        suffix: str = "",
        head: str | Path | None = None,
        seed: Whole = 0,
        labels: Any = PRESENCE,
        images: str | Path | None = None,
        prompt: str = PROMPT,
        label_type: Literal["auto", "classes", "numbers"] = "auto",
        test_share: Annotated[float, Field(gt=0, lt=1)] = 0.25,
        sites: Sequence[Part | dict[str, Any] | Site] = (),
        layers: Sequence[Whole] = (),
        tokens: Sequence[Literal["all", "image", "text", "last", "generated"]] = (),
    ) -> None:
        # These are set first, in the plain form in which they become hyperparameters.
        self.labels = labels = labels.to_dict("records") if hasattr(labels, "iloc") else labels
        self.sites, self.layers = [asdict(each) if isinstance(each, Site) else each for each in sites], list(layers)
        if not isinstance(self.labels, str | Path) and not (
            isinstance(self.labels, Sequence) and all(isinstance(row, Mapping) for row in self.labels)
        ):
            raise OptionError("labels", type(labels).__name__, "it must be a name, a file, a DataFrame or dicts")
        super().__init__(vlm)
        self.classes, self.train_on, self.suffix, self.head, self.seed = classes, train_on, suffix, head, seed
        self.min_train, self.max_train, self.min_test, self.max_share = min_train, max_train, min_test, max_share
        self.penalties, self.folds, self.shuffles, self.tokens = penalties, folds, shuffles, tokens
        self.images, self.prompt, self.label_type, self.test_share = images, prompt, label_type, test_share
        self.automatic_optimization = False  # each group of heads has an optimiser of its own
        self.heads: Any = nn.ModuleList()
        self.selection: Selection | None = None
        self.findings = Findings()
        self._learnt: dict[str, Any] = {}  # what else `setup` has taken from the training examples
        self._source: tuple[Dataset | None, Labels] | None = None

    # The labels and the model

    @property
    def has_table(self) -> bool:
        return self.labels not in (PRESENCE, INVENTED)

    @cached_property
    def _own_datamodule(self) -> HalluDataModule:
        """A table needs none from the user. This one only binds the model to the Trainer's ranks."""
        return HalluDataModule(self.vlm, benchmarks=[])

    @property
    def datamodule(self) -> HalluDataModule:
        if not self.has_table:
            return super().datamodule
        self._own_datamodule.trainer = self.trainer
        return self._own_datamodule

    def source(self, data: Dataset | None = None) -> Labels:
        """The source of labels. The built-in ones draw on `data`."""
        if self._source is None or self._source[0] is not data:
            source: Labels
            if self.has_table:
                table = (self.labels, self.images, self.prompt, self.vlm.cache, self.label_type, self.test_share)
                source = LabelTable(*table, self.max_train, self.seed)
            elif data is None:
                raise UserError(f"labels={self.labels} needs annotated photos.")
            elif self.labels == INVENTED:
                source = Invented(data, self.max_train)
            else:
                drawn = (self.train_on, self.max_train, self.max_share, self.suffix)
                source = Presence(data, *drawn, self.classes, self.min_train, self.min_test)
            self._source = data, source
        return self._source[1]

    def probed(self, data: Dataset | None = None) -> tuple[Backbone, dict[str, Head]]:
        """The model whose states are read, and its language-model heads by name."""
        file = open_trained(self.head, self.vlm.cache) if self.head else None
        if file and data:
            file.require_unseen(photo.picture for photo in data.val_photos)
        backbone, head = self.backbone.changed_by(file)
        if head and self.labels != PRESENCE:
            raise UserError("head= would have no effect: a trained head changes no state. Only an edit does.")
        return backbone, {"untouched": backbone.head} | ({"trained": head} if head else {})

    @property
    def _data(self) -> Dataset | None:
        return None if self.has_table else self.datamodule.dataset

    # Training

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "fit":
            return
        source, (backbone, _) = self.source(self._data), self.probed(self._data)
        tasks, target = source.train(backbone), source.target
        sites = expand_sites(backbone, self.sites or source.parts(backbone), self.layers, self.tokens or source.tokens)
        self._tasks = {task.name: task for task in tasks}
        self._states = States(backbone, [example for task in tasks for example in task.examples], sites)
        at_once = max(len(self.penalties) * self.folds, 1 + self.shuffles) * target.outputs
        self.heads = nn.ModuleList(
            ProbeHeads(task.name, *run, 1 + self.shuffles, target.outputs)
            for task in tasks
            for run in self._states.runs(len(task.examples), at_once)
        )
        self.selection = self._select(sites, target)
        texts = {task.name: {example.prompt.text for example in task.examples} for task in tasks}
        self._learnt = {
            "trained_on": sorted(_files(tasks)),
            "baselines": source.fit_baselines(backbone, self.penalties, self.folds),
            "prompts": {name: own.pop() for name, own in texts.items() if len(own) == 1},
            "length": source.data.max_new_tokens if isinstance(source, Invented) else None,
            "edit": backbone.variant,
        }

    def _select(self, sites: list[Site], target: Target) -> Selection:
        """Cross-validation, which the ranks share out. A task counts by its number of examples."""
        ranks, totals = self.backbone.ranks, torch.zeros(len(sites), len(self.penalties), dtype=torch.float64)
        for heads in progress("Choosing penalties", list(self.heads)[ranks.rank :: ranks.size], unit="step"):
            task = self._tasks[heads.task]
            states = self._states.read(task.examples, heads.start, heads.stop)
            scores = cross_validate(task, states, target, self.penalties, self.folds, ranks.device)
            totals[heads.start : heads.stop] += len(task.examples) * scores
        mean = torch.stack(ranks.gather(totals)).sum(0) / sum(len(task.examples) for task in self._tasks.values())
        validation, chosen = mean.round(decimals=8).max(1)  # so that a tie is not broken by the order of a sum
        return Selection(sites, target, [float(self.penalties[at]) for at in chosen], validation)

    def configure_optimizers(self) -> Any:
        return [lbfgs(heads.parameters()) for heads in self.heads]

    def train_batches(self, datamodule: HalluDataModule | None = None) -> Batches:
        """A batch is the index of this rank's heads. In the last one, ranks that have none left repeat the first."""
        ranks = self.backbone.ranks
        return Batches([(start + ranks.rank) % len(self.heads) for start in range(0, len(self.heads), ranks.size)])

    def training_step(self, batch: int, index: int) -> Tensor:
        assert self.selection
        heads, target = self.heads[batch], self.selection.target
        optimizers: Any = self.optimizers()
        optimizer = optimizers[batch] if isinstance(optimizers, list) else optimizers
        examples = self._tasks[heads.task].examples
        states, labels = self._states.read(examples, heads.start, heads.stop), target.encode(examples)
        generator = torch.Generator().manual_seed(self.seed)
        shuffled = [labels[torch.randperm(len(labels), generator=generator)] for _ in range(self.shuffles)]
        problem = problem_of(states, target, [labels, *shuffled], self.device)

        def closure() -> Tensor:
            optimizer.zero_grad()
            loss = regression.loss(heads.weight, heads.bias)
            self.manual_backward(loss)
            return loss

        # The ranks train different heads, so they exchange the results, and no gradients.
        with self.full_precision(), optimizer.toggle_model(sync_grad=False):
            penalties = problem.labels.new_tensor(self.selection.penalties[heads.start : heads.stop])
            regression = Regression(problem, penalties[:, None, None])
            for parameter in heads.parameters():  # during the step, they hold the regression's own coordinates
                nn.init.zeros_(parameter)
            optimizer.step(closure)
            loss = regression.loss(heads.weight, heads.bias).detach() / (len(states) * problem.labels.numel())
            weight, bias = regression.for_features(heads.weight, heads.bias)
            direction = directions(states, target.columns(labels))
        optimizer.zero_grad()
        optimizer.state.clear()  # its history is twenty times as large as the heads
        result = {"weight": weight, "bias": bias, "mean": regression.mean, "direction": direction}
        result = {name: value.float().cpu() for name, value in result.items()} | {"trained": torch.tensor(True)}
        for at, state in self.backbone.ranks.gather((batch, result)):
            self.heads[at].load_state_dict(state)
        self.log("train/loss", loss.float(), batch_size=1)
        return loss.float()

    def on_train_epoch_end(self) -> None:
        self.trainer.should_stop = True

    def val_batches(self, datamodule: HalluDataModule | None = None) -> Batches:
        return Batches(["folds"])

    def validation_step(self, batch: str, index: int) -> None:
        """Logs the scores of the cross-validation, whose folds take the place of held-back photos."""
        if (selection := self.selection) and not self.trainer.sanity_checking:
            scores = {f"best_{selection.target.score}": float(selection.validation.max())}
            if self.labels == PRESENCE and not (self.sites or self.layers or self.tokens):
                scores["last_state_accuracy"] = float(selection.validation[-1])
            self.log_scores(scores, "held_back/")

    def teardown(self, stage: str) -> None:
        self._own_datamodule.teardown(stage)

    # Testing and use

    @property
    def task_names(self) -> list[str]:
        """What has been probed. For "presence" these are the classes of object, and other labels have one task."""
        return list(dict.fromkeys(heads.task for heads in self.heads))

    def _require_fitted(self) -> Selection:
        if self.selection is None or not all(heads.trained for heads in self.heads):
            raise UserError("These probes are not fitted. Run trainer.fit for a whole epoch, or load_from_checkpoint.")
        return self.selection

    def test_batches(self, datamodule: HalluDataModule | None = None) -> Batches:
        self._require_fitted()
        self._test_tasks = self.source(self._data).test(self.probed(self._data)[0], self.task_names)
        files = _files(self._test_tasks)
        if seen := sorted(files[key] for key in files.keys() & self._learnt["trained_on"]):
            raise UserError(f"The probes were trained on {some(seen)}, and so cannot be tested on them.")
        return Batches(["all tasks"])

    train_dataloader, val_dataloader, test_dataloader = train_batches, val_batches, test_batches

    def _outputs(self, states: States, task: Task) -> Tensor:
        """(sites, probes, examples, outputs), from a part of the states at a time."""
        by_run = []
        for heads in (each for each in self.heads if each.task == task.name):
            size = max(NUMBERS_AT_ONCE // heads.mean.numel(), 1)
            parts = (task.examples[at : at + size] for at in range(0, len(task.examples), size))
            by_run.append(torch.cat([heads(states.read(part, heads.start, heads.stop)).cpu() for part in parts], 2))
        return torch.cat(by_run)

    def test_step(self, batch: str, index: int) -> None:
        selection, (backbone, lm_heads), tasks = self._require_fitted(), self.probed(self._data), self._test_tasks
        with self.full_precision():
            states = States(backbone, [example for task in tasks for example in task.examples], selection.sites)
            outputs = torch.cat([self._outputs(states, task) for task in tasks], 2)
            tested = Tested(backbone, lm_heads, selection, self._learnt["baselines"], tasks, outputs)
            self.findings = self.source(self._data).findings(tested)
        self.log_scores(
            {key: math.nan if each["value"] is None else each["value"] for key, each in self.findings.metrics.items()}
        )

    def probe(self, site: Site | None = None, name: str | None = None) -> LinearProbe:
        """One of the trained probes, to save, to apply to new photos, or to steer with.

        Args:
            site: By default the best one, or the first of those that tie.
            name: For "presence", the class of object. It may be left out if only one was probed.
        """
        selection, names = self._require_fitted(), self.task_names
        if (name := name or (names[0] if len(names) == 1 else None)) not in names:
            raise UserError(f"name= must be one of {some(names, 80)}.")
        if site and site not in selection.sites:
            raise UserError(f"There is no probe at the {site}. The sites are {some(selection.sites, separator='; ')}.")
        at = selection.sites.index(site) if site else selection.best_sites[0]
        heads = next(each for each in self.heads if each.task == name and each.start <= at < each.stop)
        own = {key: value[at - heads.start].cpu().clone() for key, value in heads.state_dict().items() if value.ndim}
        source = self.backbone.source
        model = {
            "name": public_name(source.pinned_name),
            "fingerprint": source.fingerprint.dump(),
            "image_settings": image_settings(source.chat.processor),
            "edit": self._learnt["edit"],
        }
        return LinearProbe(
            selection.sites[at],
            selection.target.classes,
            weight=own["weight"].T[: heads.outputs].squeeze(0),
            bias=own["bias"][0, : heads.outputs],
            mean=own["mean"][0],
            direction=own["direction"].squeeze(0),
            prompt=self._learnt["prompts"].get(name),
            max_new_tokens=self._learnt["length"],
            model=model,
        )

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        selection = self.selection and asdict(self.selection)
        checkpoint["probes"] = {"selection": selection, "heads": [h.arguments for h in self.heads]} | self._learnt

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        upgrade_checkpoint(checkpoint)
        self._learnt = dict(checkpoint["probes"])
        self.heads = nn.ModuleList(ProbeHeads(*arguments) for arguments in self._learnt.pop("heads"))
        if stored := self._learnt.pop("selection"):
            rebuilt = {"sites": list(map(site_from, stored["sites"])), "target": Target(**stored["target"])}
            self.selection = Selection(**stored | rebuilt)
