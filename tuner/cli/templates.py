"""Find the ready-made space files that `tuner init` copies."""

import shlex
import sys
from pathlib import Path

from tuner.errors import InputError, suggest

_PACKAGE = Path(__file__).parent.parent
SLURM_SCRIPT = Path("search.sbatch")
_SCHEMA = "space.schema.json"


def files_of(template: str) -> dict[Path, str]:
    """Return the text of each file that the template writes, by file name."""
    # A wheel has them inside the package, and a clone beside it.
    folder = next(path for path in (_PACKAGE / "search_spaces", _PACKAGE.parent / "search_spaces") if path.is_dir())
    if template == "slurm":
        script = (folder / SLURM_SCRIPT).read_text("utf-8")
        return {SLURM_SCRIPT: script.replace("=PYTHON", f"={shlex.quote(sys.executable)}")}
    names = {path.stem for path in folder.glob("*.yaml")} | {"slurm"}
    name = template.removesuffix(".yaml").replace("-", "_")
    if name not in names:
        raise InputError(f"There is no template '{template}'. {suggest(name, names)}")
    text = (folder / f"{name}.yaml").read_text("utf-8")
    schema_uri = (folder / _SCHEMA).as_uri()
    files = {Path("space.yaml"): text.replace(f"$schema={_SCHEMA}", f"$schema={schema_uri}")}
    code = folder / f"{name}.py"
    if code.exists():  # the run folder is named after the space file, which is now space.yaml
        files[Path(code.name)] = code.read_text("utf-8").replace(f"runs/{name}", "runs/space")
    return files
