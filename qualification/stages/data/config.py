"""A `[[data]]` entry."""

from pathlib import Path

from qualification.core.stage import Entry, Seconds, Text
from qualification.core.subject import Subject
from qualification.io import blend_manifest
from qualification.io.messages import InputError


class Config(Entry, frozen=True, kw_only=True):
    train: Text
    val: str = ""
    manifest: str = ""
    question_key: str = ""
    require: tuple[Text, ...] = ()
    timeout: Seconds = 3600

    @property
    def files(self) -> dict[str, str]:
        """Validation first, since it is the one that is remembered."""
        return {role: path for role, path in (("val", self.val), ("train", self.train)) if path}


def path_of(base: Path, name: str) -> Path:
    return base / Path(name).expanduser()


def check_inputs(config: Config, base: Path) -> None:
    for name in config.files.values():
        if not path_of(base, name).is_file():
            raise InputError(f"{path_of(base, name)}: not a file")
    if config.manifest:
        blend_manifest.read(path_of(base, config.manifest))


def describe(config: Config, subject: Subject) -> list[str]:
    return [f"read {' and '.join(config.files.values())}"]
