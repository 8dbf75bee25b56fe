"""The origin is the folder where a search's relative paths start.

It is found again after the project has moved, or was only a temporary upload of `ray job submit`.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tuner.errors import InputError

JOB_FILES = "job_files"
_NOT_COPIED = ("__pycache__", ".git", ".env", ".env.*", ".netrc")  # most of these may hold tokens
_UNPACKED_BY_RAY = ("runtime_resources", "working_dir_files")  # below these is a folder for each upload


def job_folder_around(path: Path) -> Path | None:
    """Return the working directory of a Ray job, if the path is in one. Ray deletes it after the job."""
    folders = (path.absolute(), *path.absolute().parents)
    return next((folder for folder in folders if folder.parent.parts[-2:] == _UNPACKED_BY_RAY), None)


def refuse_job_folder(run_path: Path) -> None:
    if job_folder_around(run_path):
        raise InputError(
            f"Ray deletes {run_path.absolute()} after this job, and every result with it. Give an absolute --out."
        )


def lasting_origin(folder: Path, run_path: Path) -> Path:
    """Return the space file's folder. That of a Ray job is first copied into the run folder."""
    job_folder = job_folder_around(folder)
    if job_folder is None:
        return folder
    copy = run_path.absolute() / JOB_FILES
    shutil.copytree(job_folder, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns(*_NOT_COPIED))
    return copy / folder.relative_to(job_folder)


def leave_job_folder(run_path: Path) -> None:
    """Move from a Ray job's working directory to its copy in the run folder.

    Ray deletes the original as soon as the driver disconnects, and the driver still has its results to write.
    """
    job_folder = job_folder_around(Path.cwd())
    if job_folder and run_path.is_absolute() and (run_path / JOB_FILES).is_dir():
        os.chdir(run_path / JOB_FILES / Path.cwd().relative_to(job_folder))


def facts_of(origin: Path, run_path: Path, space_name: str | None) -> dict[str, Any]:
    """Return the entries of `run.json` from which the origin is found again."""
    from_run = os.path.relpath(origin.resolve(), run_path.resolve())
    return {"origin": str(origin), "origin_from_run": from_run, "space_file": space_name}


def origin_now(facts: Mapping[str, Any], run_path: Path) -> Path:
    """Return the origin, at its new location if the project has moved along with the run folder."""
    origin = Path(facts["origin"])
    beside = (run_path.resolve() / facts.get("origin_from_run", "../..")).resolve()  # by default it is runs/<name>
    if beside == origin.resolve():
        return origin
    space_file = facts.get("space_file")
    has_come_along = (beside / space_file).is_file() if space_file else not origin.exists()
    return beside if has_come_along else origin
