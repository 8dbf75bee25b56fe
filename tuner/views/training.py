"""Show a production run in the terminal."""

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
        if self._first is None:
            self._first = (time.monotonic(), step)
        began, first_step = self._first
        parts = [f"epoch {epoch}/{epochs}", f"update {step}/{steps}"]
        if step > first_step:
            seconds_per_step = (time.monotonic() - began) / (step - first_step)
            parts.append(f"{text.duration(seconds_per_step * (steps - step))} left")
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
        remark = ""
        if figures["skipped_updates"]:
            remark += f"  {text.count(figures['skipped_updates'], 'update')} skipped"
        if is_best:
            remark += "  (best so far)"
        self.scored(f"epoch {epoch} dev", figures, remark)

    def scored(self, split: str, figures: dict[str, float], remark: str = "") -> None:
        line = "  ".join(f"{name} {figures[name]:.4g}" for name in _SCORES if name in figures)
        if "wer" in figures:
            errors = "  (sub {substitutions}, del {deletions}, ins {insertions}, loops {repetition_loops})"
            line += errors.format(**figures)
        self.say(f"{split}: {line}{remark}")
