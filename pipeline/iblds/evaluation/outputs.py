"""Checks the files that an evaluation is to write, before it spends any time on the run."""

from os import PathLike
from pathlib import Path

from iblds.errors import SettingsError
from iblds.evaluation.request import EvaluationRequest


def input_files(request: EvaluationRequest, job_file: object) -> dict[str, Path]:
    """Returns the files that the evaluation reads, by their role in words."""
    inputs = {
        "the source": request.source,
        "the labels": request.labels,
        "the job file": job_file,
        **{
            f"the table {lookup.name}": lookup.source
            for lookup in request.job.lookups
            if not lookup.topic
        },
    }
    return {role: Path(name) for role, name in inputs.items() if isinstance(name, str | PathLike)}


def check_can_write(path: Path, inputs: dict[str, Path]) -> None:
    if not path.parent.is_dir():
        raise SettingsError(f"cannot write {path}: there is no folder {path.parent}")
    if path.is_dir():
        raise SettingsError(f"cannot write {path}: it is a folder")
    for role, file in inputs.items():
        if path.exists() and file.exists() and path.samefile(file):
            raise SettingsError(f"{path} is {role}, and would be overwritten")
