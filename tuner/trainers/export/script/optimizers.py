"""Find where a script gives values to the optimizers that it makes itself."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Sequence

import libcst as cst

from tuner.space.params import is_number
from tuner.trainers.export.script.flow import UNKNOWN
from tuner.trainers.export.script.source import COMPUTED, Node, keyword_of
from tuner.trainers.export.script.writer import Place, Setting, Writer, is_same

_OPTIMIZER = r"(?=[A-Z])\w*(Adam|SGD|Lion|LAMB|Lamb|Muon|Adafactor|Adagrad|Adadelta|RMSprop)(W|ax)?(8bit|32bit)?"
_ADAMS_RATE = 1e-3
_RATES_OF_SCHEDULERS = {"OneCycleLR": ("max_lr",), "CyclicLR": ("base_lr", "max_lr")}  # from the second argument on


class Optimizers:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._flow = writer.flow
        self._script = writer.script
        self._calls = [call for call in self._script.all(cst.Call) if self._is_an_optimizer(call)]
        dicts = [*self._script.all(cst.Dict), *self._script.calls("dict")]
        self._groups = [one for one in dicts if self._entries(one, "params")]

    def put_rate(self, setting: Setting, also: Sequence[Place] = (), attributes: Sequence[Place] = ()) -> None:
        """Scale all the rates, so that the highest has the value. `attributes` are the reads of a module's own rate."""
        writer = self._writer
        places = self.rates() or self._handed_on(setting, besides=also)
        if setting.is_unchanged and not (places and self._are_all_known(places)):
            return
        if not places:
            writer.leave_out(setting, "the script does not show where its optimizer gets its rate")
            return
        is_never_written = not any(place.sources for place in places) and self._are_all_known(places)
        if is_never_written and is_number(setting.baseline) and not writer.has(places[0], setting.baseline):
            writer.leave_out(setting, "the optimizer's groups get their rates out of sight", places)
            return
        factors = dict(map(self._without_factor, places)) if len(places) > 1 else {places[0]: 1.0}
        alike: dict[tuple[Node, ...], list[Place]] = defaultdict(list)
        for place in factors:
            alike[tuple(writer.origins(place))].append(place)
        for read in attributes:
            if self._are_all_known(list(factors)) and read.node not in self._flow.reached(p.node for p in factors):
                alike.get(tuple(writer.origins(read)), []).append(read)
        if len(alike) == 1 and max(factors.values()) == 1:
            writer.put(setting, next(iter(alike.values())), also)
        elif (highest := self._highest(factors, setting)) is None:
            writer.leave_out(setting, "it is the highest of several rates, and the script does not show which", places)
        elif not is_same(highest, setting.value):
            for same in alike.values():
                self._scale(setting, same, highest, also)

    def put_weight_decay(self, setting: Setting) -> None:
        """Set it in the groups that have a decay, as a bias is often exempt. If none has one, set it in all."""
        writer = self._writer
        places = [writer.argument(call, setting.name) for call in self._calls] + self._of_groups(setting.name)
        written = [place for place in places if place.sources]
        decaying = [place for place in written if any(writer.values(place))]
        named = [place for place in written if self._script.literal(place.node) is COMPUTED]
        if setting.baseline not in (0, COMPUTED):
            places = [place for place in places if not place.sources]  # the optimizer's default
        if chosen := decaying or named or places or self._handed_on(setting):
            writer.put(setting, chosen)
        else:
            writer.leave_out(setting, "the script does not show where it makes its optimizer")

    def _scale(self, setting: Setting, places: list[Place], highest: float, also: Sequence[Place]) -> None:
        values = self._writer.values(places[0])
        if len(values) == 1 and is_number(values[0]):
            new = setting.value if is_same(values[0], highest) else _rounded(values[0] / highest * setting.value)
            self._writer.put(Setting(places[0].name, new, values[0]), places, also)
            return
        for place in places:
            self._writer.multiply(setting, place, _rounded(setting.value / highest))

    def _highest(self, factors: dict[Place, float], setting: Setting) -> float | None:
        """Return the script's highest rate. The baseline shows it, unless it was set to another."""
        if not self._are_all_known(list(factors)):
            return setting.baseline if is_number(setting.baseline) else None
        rates = [value * factor for place, factor in factors.items() for value in self._writer.values(place)]
        return setting.baseline if any(is_same(rate, setting.baseline) for rate in rates) else max(rates)

    def _are_all_known(self, places: list[Place]) -> bool:
        return all(is_number(value) for place in places for value in self._writer.values(place))

    def rates(self) -> list[Place]:
        writer = self._writer
        found = self._of_groups("lr")
        for trainer in self._script.calls(r"\w*Trainer"):
            for pair in self._flow.origins(*self._flow.keyword(trainer, "optimizer_cls_and_kwargs")):
                if isinstance(pair, cst.Tuple):
                    found += [Place(one, "lr", [one]) for one in self._entries(pair.elements[-1].value, "lr")]
        peaks: list[Place] = []
        for scheduler, names in _RATES_OF_SCHEDULERS.items():
            for call in self._script.calls(scheduler):
                given = [writer.argument(call, name, position=index + 1) for index, name in enumerate(names)]
                peaks += [one for place in given for one in self._each_of(place)]
        all_groups_have_one = self._groups and all(self._entries(one, "lr") for one in self._groups)
        needs_a_default = not peaks and not all_groups_have_one
        for call in self._calls:
            default = _ADAMS_RATE if self._script.is_call(call, r"\w*AdamW?(8bit|32bit)?") else COMPUTED
            place = writer.argument(call, "lr", default, position=1)
            if place.sources or needs_a_default:
                found.append(place)
        return [place for place in found + peaks if writer.values(place) != [None]]  # Adafactor may have none

    def _each_of(self, place: Place) -> list[Place]:
        """Split a list that has a rate for each group."""
        if isinstance(place.node, cst.List | cst.Tuple):
            return [Place(element.value, place.name, [element.value]) for element in place.node.elements]
        return [place]

    def _without_factor(self, place: Place) -> tuple[Place, float]:
        """Take `RATE / 10` for a place of `RATE`, so that it goes on following that."""
        node = place.node
        if not isinstance(node, cst.BinaryOperation) or not isinstance(node.operator, cst.Multiply | cst.Divide):
            return place, 1.0
        left, right = self._script.literal(node.left), self._script.literal(node.right)
        if is_number(right) and right:
            factor = right if isinstance(node.operator, cst.Multiply) else 1 / right
            return dataclasses.replace(place, node=node.left, sources=[node.left]), factor
        if is_number(left) and isinstance(node.operator, cst.Multiply):
            return dataclasses.replace(place, node=node.right, sources=[node.right]), left
        return place, 1.0

    def _handed_on(self, setting: Setting, besides: Sequence[Place] = ()) -> list[Place]:
        """Return the keywords by which imported code gets the baseline's value, as a module of another file does."""
        names = (setting.name, "lr") if setting.name == "learning_rate" else (setting.name,)
        calls = [call for call in self._script.all(cst.Call) if self._writer.is_imported(call)]
        places = [self._writer.argument(call, name) for call in calls for name in names]
        taken = {place.node for place in besides}
        return [place for place in places if place.node not in taken and self._writer.has(place, setting.baseline)]

    def _of_groups(self, key: str) -> list[Place]:
        return [Place(one, key, [one]) for group in self._groups for one in self._entries(group, key)]

    def _entries(self, holder: Node, key: str) -> list[Node]:
        return [one for one in self._flow.members(holder, key) if one in self._script.parents and one is not UNKNOWN]

    def _is_an_optimizer(self, call: cst.Call) -> bool:
        if self._script.is_call(call, _OPTIMIZER):
            return True
        takes_weights = re.search(r"optim|param", self._script.code(call), re.IGNORECASE)
        return bool(keyword_of(call, "lr") and takes_weights and self._writer.is_imported(call))


def _rounded(number: float) -> float:
    return float(f"{number:.12g}")
