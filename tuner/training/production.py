"""Train one whole run outside a search, with early stopping, the best checkpoints, logs and a final decode."""

import contextlib
import csv
import functools
import io
import math
import os
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import torch
from torch.utils.tensorboard import SummaryWriter

from tuner import session
from tuner.errors import TunerError
from tuner.files import atomic_folder, link_tree, strict_json, write_atomic
from tuner.lock import locked
from tuner.published import Published
from tuner.record.migrations.best_checkpoint import adopt_in_training
from tuner.training import ranks, shipping, train_folder
from tuner.training.config import TrainConfig
from tuner.training.evaluate import Evaluation
from tuner.training.trainer import Figures, Trainer


class View(Protocol):
    def say(self, line: str, /) -> None: ...

    def progress(self, epoch: int, epochs: int, step: int, steps: int, figures: Figures) -> None: ...

    def validated(self, epoch: int, figures: Figures, is_best: bool) -> None: ...

    def scored(self, split: str, figures: Figures) -> None: ...


def produce(
    config: TrainConfig, out: Path, view: View, recordings: Sequence[Path] = (), accept_changes: bool = False
) -> None:
    """Train, or go on with the run that `out` holds. Under torchrun every rank calls this, and rank 0 writes."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        ranks.join(use_nccl=torch.cuda.is_available())
    with contextlib.ExitStack() as lock:
        with contextlib.ExitStack() as claim:
            if ranks.rank() == 0:
                lock.enter_context(locked(out))
                claim.enter_context(train_folder.claiming(out, config, recordings, accept_changes))
            ranks.gather(None)  # rank 0 has checked the folder
            trainer = Trainer(config)
        _Production(trainer, out, view).run()
    ranks.leave()  # not after an error: this rank would wait for the others, which torchrun ends once it has exited


class _Production(session.Session):
    """One run of `tuner train`. It also serves as the trainer's `session.Session`."""

    def __init__(self, trainer: Trainer, out: Path, view: View) -> None:
        self.trainer = trainer
        self.out = out
        self.view = view
        self.goal = trainer.config.goal
        self.board: SummaryWriter | None = None

    def run(self) -> None:
        trainer = self.trainer
        view = self.view
        for note in [*trainer.data.notes, trainer.data.describe()]:
            view.say(f"Note: {note}")
        size = sum(parameter.numel() for parameter in trainer.parameters)
        view.say(
            f"Training {size:,} parameters on {ranks.device().type} for {trainer.plan.total:,} updates, in {self.out}"
        )
        if saved := train_folder.saved_epochs(self.out):
            trainer.restore(self._folder(saved[-1]))
            view.say(f"Going on after epoch {saved[-1]}.")
        with contextlib.ExitStack() as stack:
            if ranks.rank() == 0:
                self.board = stack.enter_context(SummaryWriter(self.out / "tensorboard", purge_step=trainer.step + 1))
                self._tidy()
            if not self._is_out_of_patience():
                with session.use(self), contextlib.suppress(session.TrialStopped):
                    trainer.fit(self._log, view.say)
        ranks.gather(None)  # rank 0 has saved
        self._conclude()

    def _folder(self, epoch: int) -> Path:
        return train_folder.checkpoint_of(self.out, epoch)

    def _is_out_of_patience(self) -> bool:
        return not self.trainer.is_done() and self.goal.out_of_patience(self.trainer.reports)

    def _log(self, figures: Figures) -> None:
        trainer = self.trainer
        self.view.progress(len(trainer.reports) + 1, trainer.plan.epochs, trainer.step, trainer.plan.total, figures)
        self._plot("updates", figures)

    def _plot(self, group: str, figures: Figures) -> None:
        if self.board:
            for name, value in figures.items():
                self.board.add_scalar(f"{group}/{name}", value, self.trainer.step)

    def last_checkpoint(self) -> None:
        """Return None, because `run` has already restored the checkpoint."""

    def note(self, kind: str, text: str) -> None:
        warnings.warn(text, stacklevel=2)

    def drafts_folder(self) -> Path:
        return self.out

    def trial_dir(self) -> Path:
        return self.out

    def report(self, metrics: Figures, checkpoint: Path | None) -> None:
        reports = self.trainer.reports
        if checkpoint and self.board:
            self._plot("validation", metrics)
            self.board.flush()
            with atomic_folder(self._folder(len(reports))) as draft:
                link_tree(checkpoint, draft)
            self._tidy()
        self.view.validated(len(reports), metrics, self.goal.best_epoch(reports) == len(reports))
        if self._is_out_of_patience():
            raise session.TrialStopped

    def _tidy(self) -> None:
        """Keep only the best checkpoints and the latest, from which the run may resume. Write `validations.tsv`."""
        reports = self.trainer.reports
        saved = train_folder.saved_epochs(self.out)
        by_cost = sorted(saved, key=lambda epoch: self.goal.rank(reports[epoch - 1]))
        latest = len(reports)
        for epoch in set(by_cost[self.trainer.config.keep_checkpoints :]) - {latest}:
            shutil.rmtree(self._folder(epoch))
        if reports:
            table = io.StringIO()
            writer = csv.DictWriter(table, ["epoch", *reports[0]], delimiter="\t", lineterminator="\n")
            writer.writeheader()
            writer.writerows({"epoch": epoch} | report for epoch, report in enumerate(reports, 1))
            write_atomic(self.out / "validations.tsv", table.getvalue())

    def _conclude(self) -> None:
        trainer = self.trainer
        config = trainer.config
        saved = train_folder.saved_epochs(self.out)
        scored = [epoch for epoch in saved if math.isfinite(trainer.reports[epoch - 1][config.metric])]
        best = min(scored, key=lambda epoch: self.goal.rank(trainer.reports[epoch - 1]), default=None)
        has_diverged = not math.isfinite(trainer.reports[-1][config.metric])
        if self._is_out_of_patience():
            self.view.say(f"Stopped: {self.goal.patience_reason()}.")
        if best is not None:
            self.view.say(f"The best checkpoint is that of epoch {best}.")
            trainer.task.load_to_ship(self._folder(best))
            scores = self._decode("dev")
            if "test" in trainer.data.splits:
                scores |= self._decode("test")
            if ranks.rank() == 0:
                self._publish(best)
                facts = {"metric": config.metric, "best_epoch": best, "epochs": len(trainer.reports)}
                write_atomic(self.out / "scores.json", strict_json(facts | {"diverged": has_diverged} | scores))
            self.view.say(f"In {self.out}: best_checkpoint/, scores.json, validations.tsv")
        if has_diverged:
            raise TunerError(
                f"The run diverged at epoch {len(trainer.reports)}. Lower learning_rate, or warm up longer."
            )

    def _publish(self, epoch: int) -> None:
        published = Published(self.out, lambda text: self.view.say(f"Note: {text}"))
        adopt_in_training(published)
        folder = self._folder(epoch)
        published.put(folder.name, functools.partial(shutil.copytree, folder, dirs_exist_ok=True))
        shipping.finish_published(published, self.trainer.config.written(), self.view.say)

    def _decode(self, split: str) -> dict[str, Figures]:
        """Decode a split, and return its entries in `scores.json`."""
        trainer = self.trainer
        found = Evaluation(trainer.task, trainer.data, split, trainer.config, trainer.config.beam_size)
        self.view.scored(split, found.figures)
        if not found.texts:
            return {split: found.figures}
        if ranks.rank() == 0:
            write_atomic(self.out / f"{split}.hyp", "".join(f"{' '.join(text.split())}\n" for text in found.texts))
        unguarded = found.unguarded_figures()
        if found.loops:
            self.view.scored(f"{split}, no loop guard", unguarded)
        return {split: found.figures, f"{split}_unguarded": unguarded}
