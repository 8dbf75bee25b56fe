"""Find where a script gives values to Lightning's Trainer, to its module, and to that module's optimizers."""

import libcst as cst

from tuner.hooks.lightning.values import OF_THE_TRAINER
from tuner.trainers.export.script.optimizers import Optimizers
from tuner.trainers.export.script.source import COMPUTED
from tuner.trainers.export.script.writer import Place, Setting, Writer

PACKAGES = ("lightning", "pytorch_lightning")
_DEFAULTS = {"max_steps": -1, "accumulate_grad_batches": 1}


class Lightning:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._script = writer.script
        self._optimizers = Optimizers(writer)

    def put(self, setting: Setting) -> None:
        if setting.name == "learning_rate":
            self._optimizers.put_rate(setting, attributes=[*self._reads("lr"), *self._reads(setting.name)])
        elif setting.name == "weight_decay":
            self._optimizers.put_weight_decay(setting)
        elif setting.name in OF_THE_TRAINER:
            self._put_on_trainer(Setting(OF_THE_TRAINER[setting.name], setting.value, setting.baseline))
        elif reads := self._reads(setting.name):
            self._writer.put(setting, reads)
        elif not setting.is_unchanged:
            self._writer.leave_out(setting, "no module in the script reads it")

    def _put_on_trainer(self, setting: Setting) -> None:
        writer = self._writer
        default = _DEFAULTS.get(setting.name, COMPUTED)
        places = [writer.argument(call, setting.name, default) for call in self._script.calls("Trainer")]
        with_the_baselines = [place for place in places if writer.has(place, setting.baseline)]
        written = [place for place in places if place.sources]
        if chosen := with_the_baselines or written or places:
            writer.put(setting, chosen)
        elif not setting.is_unchanged:
            writer.leave_out(setting, "the script does not show where it makes its Trainer")

    def _reads(self, name: str) -> list[Place]:
        """Return where a module reads an attribute after it is made, which is when a trial's value is set."""
        found = []
        for node in self._script.reads:
            access = self._writer.flow.access(node)
            if access and access[1] == name and self._script.code(access[0]) in ("self", "self.hparams"):
                method = self._script.enclosing(node, cst.FunctionDef)
                if method and method.name.value != "__init__" and self._is_of_a_module(method):
                    found.append(Place(node, name, [node]))
        return found

    def _is_of_a_module(self, method: cst.FunctionDef) -> bool:
        definitions = self._writer.flow.definitions
        owner = self._script.enclosing(method, cst.ClassDef)
        return owner is not None and any(base.endswith("LightningModule") for base in definitions.foreign_bases(owner))
