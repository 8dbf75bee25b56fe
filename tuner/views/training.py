"""A production run in the terminal."""

import contextlib
import time
from collections.abc import Iterator

from rich.live import Live
from rich.text import Text

from tuner.views import text

_SCORES = ("wer", "cer", "bleu", "chrf", "perplexity", "loss")


class TrainingView:
    def __init__(self, quiet: bool) -> None:
        self._console = text.console(quiet=quiet)
        self._live = Live(console=self._console, transient=True) if self._console.is_interactive else None
        self._first: tuple[float, int] | None = None

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        with self._live or contextlib.nullcontext():
            yield

    def say(self, line: str, /) -> None:
        self._console.print(text.printable(line))

    def progress(self, epoch: int, epochs: int, step: int, steps: int, figures: dict[str, float]) -> None:
        began, first = self._first = self._first or (time.monotonic(), step)
        parts = [f"epoch {epoch}/{epochs}", f"update {step}/{steps}"]
        if step > first:
            parts.append(f"{text.duration((time.monotonic() - began) / (step - first) * (steps - step))} left")
        parts.append(f"{figures['tokens_per_second']:,.0f} tokens/s")
        if "train_perplexity" in figures:
            parts.append(
                f"perplexity {figures['train_perplexity']:.4g} (smoothed {figures['train_perplexity_smoothed']:.4g})"
            )
        else:
            parts.append(f"loss {figures['train_loss']:.4g}")
        parts += [f"gradient norm {figures['grad_norm']:.3g}", f"lr {figures['learning_rate']:.3g}"]
        if self._live:
            self._live.update(Text(" | ".join(parts)))
        else:
            self.say(" | ".join(parts))

    def validated(self, epoch: int, figures: dict[str, float], is_best: bool) -> None:
        skipped = f"  {text.count(figures['skipped_updates'], 'update')} skipped" * bool(figures["skipped_updates"])
        self.scored(f"epoch {epoch} dev", figures, skipped + "  (best so far)" * is_best)

    def scored(self, split: str, figures: dict[str, float], remark: str = "") -> None:
        line = "  ".join(f"{name} {figures[name]:.4g}" for name in _SCORES if name in figures)
        if "wer" in figures:
            line += "  (sub {substitutions}, del {deletions}, ins {insertions}, loops {repetition_loops})".format(
                **figures
            )
        self.say(f"{split}: {line}{remark}")
