"""Note the highest rate at which each of a process's optimizers has stepped, without asking tuner or the trainer."""

import io
import json
import os
import sys
import weakref

_peaks = weakref.WeakKeyDictionary()
_numbers = weakref.WeakKeyDictionary()
_last_number = -1


def _note(optimizer, *_):
    global _last_number
    if optimizer not in _numbers:
        _last_number += 1
        _numbers[optimizer] = _last_number
    rate = max(float(group["lr"]) for group in optimizer.param_groups)
    if rate <= _peaks.get(optimizer, 0):
        return
    _peaks[optimizer] = rate
    row = [os.path.basename(os.environ.get("TUNER_TRIAL_DIR", "")), _numbers[optimizer], rate]
    with io.FileIO(os.environ["RATES_FILE"], "a") as file:  # a trial's `open` would write to a copy
        file.write(json.dumps(row).encode() + b"\n")


class _Waiter:
    """An import finder that finds nothing, and waits for torch. To import that here would change a script's order."""

    is_done = False

    def find_spec(self, *_):
        register = getattr(sys.modules.get("torch.optim.optimizer"), "register_optimizer_step_pre_hook", None)
        if register and not self.is_done:
            self.is_done = True
            register(_note)


sys.meta_path.insert(0, _Waiter())
