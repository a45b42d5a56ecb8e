"""The files of a public repository at one commit."""

import csv
import io
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.workload import Json


class GitError(Exception):
    pass


@dataclass(frozen=True)
class Clone:
    folder: Path
    commit: str

    def git(self, *arguments: str) -> bytes:
        done = subprocess.run(["git", "-C", self.folder, *arguments], capture_output=True, check=False)
        if done.returncode:
            raise GitError(f"`git {' '.join(arguments)}` failed in {self.folder}: {done.stderr.decode()}")
        return done.stdout

    def files(self, folder: str) -> list[str]:
        return self.git("ls-tree", "--name-only", self.commit, f"{folder}/").decode().splitlines()

    def read(self, path: str) -> bytes:
        return self.git("cat-file", "blob", f"{self.commit}:{path}")

    def json(self, path: str) -> Any:
        return json.loads(self.read(path))

    def json_lines(self, path: str) -> list[Json]:
        return [json.loads(line) for line in self.read(path).splitlines() if line.strip()]

    def csv(self, path: str) -> list[dict[str, str]]:
        return list(csv.DictReader(io.StringIO(self.read(path).decode())))


@dataclass(frozen=True)
class Source:
    repository: str
    """As GitHub names it: `owner/name`."""
    commit: str

    def existing(self, pattern: str) -> Clone:
        owner, name = self.repository.split("/")
        return Clone(Path(pattern.format(owner=owner, name=name)), self.commit)

    def cloned(self, parent: Path) -> Clone:
        """With no history and no files: git downloads a file when it is first read, and keeps it."""
        clone = Clone(parent / self.repository, self.commit)
        clone.folder.mkdir(parents=True, exist_ok=True)
        clone.git("init", "--quiet", "--bare")
        if not clone.git("for-each-ref", f"refs/tags/pinned-{self.commit}"):
            clone.git("config", "remote.origin.url", f"https://github.com/{self.repository}.git")
            wanted = f"{self.commit}:refs/tags/pinned-{self.commit}"
            clone.git("fetch", "--quiet", "--no-tags", "--depth=1", "--filter=blob:none", "origin", wanted)
        return clone
