"""Find where a script gives values to the Hugging Face Trainer, or to one of TRL's or Unsloth's."""

import dataclasses
import re
from collections.abc import Sequence

import libcst as cst

from tuner.hooks.huggingface.values import READ_AS_IT_TRAINS, SYNONYMS
from tuner.space.params import is_number
from tuner.trainers.export.script.flow import UNKNOWN
from tuner.trainers.export.script.options import flags_for
from tuner.trainers.export.script.source import COMPUTED, Node, keyword_of
from tuner.trainers.export.script.writer import Place, Setting, Writer, is_same

_RATE = "learning_rate"
_WARMUPS = ("warmup_steps", "warmup_ratio")
_FOR_OPTIMIZERS = ("optimizers", "optimizer_cls_and_kwargs")
_DEFAULTS = {"warmup_steps": 0, "warmup_ratio": 0, "max_grad_norm": 1, "weight_decay": 0, "num_train_epochs": 3}
_CAN_BE_SET_LATE = (*READ_AS_IT_TRAINS, "num_train_epochs", "max_steps", "lr_scheduler_type")
_ARGUMENTS = re.compile(r"(.*\.)?\w*TrainingArguments|(trl|unsloth)\.(.*\.)?(?!Model|Dataset)[A-Z]\w*Config")


class Arguments:
    """The training arguments of a script."""

    def __init__(self, writer: Writer, is_version_4: bool) -> None:
        self._writer = writer
        self._flow = writer.flow
        self._script = writer.script
        self._is_version_4 = is_version_4
        self._trainers = [call for call in self._script.all(cst.Call) if self._is_a_trainer(call)]
        given: list[Node] = []
        for call in self._trainers:
            by_default = [UNKNOWN] if keyword_of(call, "train_dataset") else []
            given += writer.argument(call, "args", position=1).sources or by_default
        candidates = self._flow.reached(given) if self._trainers else self._script.all(cst.Call)
        self._makers = [one for one in candidates if isinstance(one, cst.Call) and self._makes_arguments(one)]
        self._objects = set(self._flow.origins(*given, *self._makers))

    @property
    def may_get_an_optimizer(self) -> bool:
        return any(keyword_of(call, name) for call in self._trainers for name in _FOR_OPTIMIZERS)

    def put(self, setting: Setting, also: Sequence[Place] = ()) -> None:
        if setting.name in _WARMUPS:
            self._put_warmup(setting)
        else:
            self._put(dataclasses.replace(setting, name=SYNONYMS.get(setting.name, setting.name)), self._makers, also)

    def places(self, name: str, makers: list[cst.Call] | None = None, default: object = COMPUTED) -> list[Place]:
        """Return the keyword of each call that makes the arguments, and the assignments to them."""
        found = [self._writer.argument(call, name, _DEFAULTS.get(name, default)) for call in makers or self._makers]
        for holder, target in self._flow.stores[name]:
            if self._are_meant_by(holder):
                parent = self._script.parents[target]
                values = [parent] if isinstance(parent, cst.AugAssign) else self._flow.assigned(target)
                found += [Place(value, name, [value]) for value in values if value is not UNKNOWN]
        return found

    def _put_warmup(self, setting: Setting) -> None:
        """Version 4 takes a share only as `warmup_ratio`. Where version 5 still has that, it overrides the steps."""
        makers = [call for call in self._makers if not self._has_another_warmup(call, setting)] or self._makers
        has_steps, has_ratio = (self._is_written(name, makers) for name in _WARMUPS)
        if self._is_version_4:
            has_a_default = self._script.imports("unsloth")  # whose configs warm up for a tenth of the run
            is_by_ratio = 0 < setting.value < 1 or (setting.value == 0 and (has_ratio or has_a_default))
        else:
            is_by_ratio = has_ratio
        name, other = ("warmup_ratio", "warmup_steps") if is_by_ratio else ("warmup_steps", "warmup_ratio")
        value = int(setting.value) if setting.value >= 1 else setting.value
        self._put(Setting(name, value, setting.baseline), makers)
        had_steps = has_steps or (self._is_version_4 and is_number(setting.baseline) and setting.baseline >= 1)
        had_the_other = had_steps if is_by_ratio else has_ratio
        if had_the_other and not setting.is_unchanged:
            self._put(Setting(other, 0), makers)

    def _has_another_warmup(self, maker: cst.Call, setting: Setting) -> bool:
        """Whether these arguments are shown to have another warmup than the baseline's, as a second training may."""
        values = [one for name in _WARMUPS for one in self._writer.values(self._writer.argument(maker, name, 0))]
        if COMPUTED in values:
            return False
        warmups = [value for value in values if value] or [0]
        return not any(is_same(warmup, setting.baseline) for warmup in warmups)

    def _is_written(self, name: str, makers: list[cst.Call]) -> bool:
        sources = [source for place in self.places(name, makers) for source in place.sources if source is not UNKNOWN]
        return bool(sources or self._flow.flag(flags_for(name)))

    def _put(self, setting: Setting, makers: list[cst.Call], also: Sequence[Place] = ()) -> None:
        default = setting.baseline if setting.name == _RATE else COMPUTED  # each of TRL's configs has its own
        places = self.places(setting.name, makers, default)
        is_written = any(place.sources and self._writer.has(place, setting.baseline) for place in places)
        if not self._is_in_sight(setting.name) or (self._are_handed_on() and not is_written):
            self._assign(setting)
            return
        in_use = self._in_use(places, setting, is_written) or places
        trainings = {self._script.enclosing(place.node, cst.Call) or place.node for place in in_use}
        is_unclear = any(place.sources and not self._writer.has(place, setting.baseline) for place in in_use)
        differ = len({tuple(self._writer.origins(place)) for place in in_use}) > 1
        has_several_trainings = len(makers) > 1 and len(trainings) > 1
        is_ambiguous = has_several_trainings and is_unclear and differ
        if is_ambiguous and not setting.is_unchanged:
            self._writer.leave_out(setting, "it does not show which of these the first training takes", in_use)
        else:
            self._writer.put(setting, in_use, also)

    def _in_use(self, places: list[Place], setting: Setting, is_written: bool) -> list[Place]:
        """Leave out the places that have another value than the baseline's, as a second training or a branch may."""
        if setting.baseline is COMPUTED:
            return places
        writer = self._writer
        may_be_default = not is_written or is_same(_DEFAULTS.get(setting.name, COMPUTED), setting.baseline)
        found = [place for place in places if not place.sources and may_be_default]
        for place in places:
            if place.sources and (writer.has(place, setting.baseline) or COMPUTED in writer.values(place)):
                found.append(place)
        return found

    def _is_in_sight(self, name: str) -> bool:
        """Whether the script makes all its arguments itself, and changes them by plain assignments alone."""
        if not self._makers or self._objects != set(self._flow.origins(*self._makers)):
            return False
        changed = [holder for holder, _ in self._flow.stores[None]]
        changed += [holder for holder, target in self._flow.stores[name] if self._is_unpacked(target)]
        methods = [call.func for call in self._script.calls(r"set_\w+|update")]
        changed += [method.value for method in methods if isinstance(method, cst.Attribute)]
        return not any(map(self._are_meant_by, changed))

    def _are_handed_on(self) -> bool:
        """Whether imported code gets the arguments before their trainer does, and so may change them."""
        calls = [call for call in self._script.all(cst.Call) if self._writer.is_imported(call)]
        given = [one.value for call in calls if call not in self._trainers for one in call.args]
        return bool(self._trainers) and any(map(self._are_meant_by, given))

    def _is_unpacked(self, target: Node) -> bool:
        return isinstance(self._script.parents[target], cst.Element)

    def _assign(self, setting: Setting) -> None:
        """Set the value on arguments that are parsed or made elsewhere, as the trial's hook did."""
        flag = self._flow.flag(flags_for(setting.name))
        may_be_default = is_same(_DEFAULTS.get(setting.name, COMPUTED), setting.value)
        if setting.is_unchanged and may_be_default and not flag:
            return
        places = [self._to_assign(call, setting.name, [flag or UNKNOWN]) for call in self._trainers]
        found = [place for place in places if place]
        later = [place for place in self.places(setting.name) if self._is_after_a_trainer(place.node)]
        if not all(places) or len({place.name for place in found}) != 1:
            why_not = "the script does not show the arguments of one Trainer"
        elif self._flow.flag(["--deepspeed"]) or self._is_written("deepspeed", self._makers):
            why_not = f"DeepSpeed would not see a later assignment. Give it as --{setting.name} in your command"
        else:
            self._writer.put(setting, found + later)
            return
        if not setting.is_unchanged:
            self._writer.leave_out(setting, why_not, found)

    def _is_after_a_trainer(self, node: Node) -> bool:
        return any(self._script.start(node) > self._script.end(call) for call in self._trainers)

    def _to_assign(self, trainer: cst.Call, name: str, sources: list[Node]) -> Place | None:
        script = self._script
        statement = script.statement_of(trainer)
        if statement is None:
            return None
        own = self._writer.argument(trainer, "args", position=1).node
        if re.fullmatch(r"(?!None$)[\w.]+", script.code(own)):
            return Place(statement, f"{script.code(own)}.{name}", sources, "before")
        if isinstance(statement, cst.Assign) and statement.value is trainer and name in _CAN_BE_SET_LATE:
            return Place(statement, f"{script.code(statement.targets[0].target)}.args.{name}", sources, "after")
        return None

    def _is_a_trainer(self, call: cst.Call) -> bool:
        if self._script.is_call(call, r"(?=[A-Z])\w*Trainer"):
            return not self._script.full_name(call.func).startswith("tokenizers.")
        has_its_keywords = keyword_of(call, "args") and keyword_of(call, "train_dataset")
        return bool(has_its_keywords) and self._writer.is_imported(call)

    def _makes_arguments(self, call: cst.Call) -> bool:
        definitions = self._flow.definitions
        names = [self._script.full_name(call.func)]
        for owner in definitions.classes_named(call.func):
            if any(self._script.all(cst.FunctionDef, within=one) for one in definitions.lineage(owner)):
                return False  # it may take other keywords, or change their values
            names = definitions.foreign_bases(owner)
        return any(map(_ARGUMENTS.fullmatch, names))

    def _are_meant_by(self, node: Node) -> bool:
        holders = [node.value] if isinstance(node, cst.Attribute) and node.attr.value == "args" else []
        if any(one in self._trainers for one in self._flow.reached(holders)):
            return True
        return any(one in self._objects and one is not UNKNOWN for one in self._flow.origins(node))
