"""Old trials are never ranked with new ones that had other code or data."""

import os
import subprocess
import sys
import textwrap


def test_a_function_object_has_one_fingerprint_in_every_process():
    code = """
        import dataclasses, enum
        from tuner.record.closure import Closure
        Mode = enum.Enum("Mode", "A B")
        @dataclasses.dataclass
        class Settings:
            words: frozenset = frozenset("abcdef")
        settings = Settings()
        def train(config): return settings, Mode.A, config in {"x", "y", "z"}
        print(Closure(train).digests)
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    first, second = (subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second
