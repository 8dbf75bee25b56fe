"""Finds the ready-made space files that `tuner init` copies."""

from pathlib import Path

from tuner.errors import InputError, suggest

_PACKAGE = Path(__file__).parent.parent
_SCHEMA = "space.schema.json"


def files_of(template: str) -> dict[Path, str]:
    """Return the text of each file that the template writes, by file name."""
    # A wheel has them inside the package, and a clone beside it.
    folder = next(path for path in (_PACKAGE / "search_spaces", _PACKAGE.parent / "search_spaces") if path.is_dir())
    names = {path.stem for path in folder.glob("*.yaml")}
    name = template.removesuffix(".yaml").replace("-", "_")
    if name not in names:
        raise InputError(f"There is no template '{template}'. {suggest(name, names)}")
    text = (folder / f"{name}.yaml").read_text("utf-8")
    schema_uri = (folder / _SCHEMA).as_uri()
    files = {Path("space.yaml"): text.replace(f"$schema={_SCHEMA}", f"$schema={schema_uri}")}
    script = folder / f"{name}.py"
    if script.exists():  # the run folder is named after the space file, which is now space.yaml
        files[Path(script.name)] = script.read_text("utf-8").replace(f"runs/{name}", "runs/space")
    return files
