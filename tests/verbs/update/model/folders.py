"""An output and its quarantine, read with pyarrow and by docs/formats.md alone."""

import json
import re

import pyarrow.parquet as pq


class Folders:
    def __init__(self, top, has_quarantine):
        self.output, self.quarantine = top / "out", top / "bad" if has_quarantine else None
        self._places = [self.output, *[self.quarantine] * has_quarantine]

    def _manifests(self, place):
        return sorted(place.glob("_sparkflow/_versions/*.json"))

    def last_commit(self):
        return max(self._manifests(self.output), default=None)

    def _contents(self):
        return json.loads(self.last_commit().read_bytes())["contents"]

    def listed(self):
        """The rows and the failed rows of the last commit, even if its files are not in place."""
        contents, found = self._contents(), [[], []]
        for place, name, rows in zip(self._places, ("data", "quarantine"), found, strict=False):
            for path in contents[name]["paths"]:
                folder, _, file = path.rpartition("/")
                if not (there := place / path).exists():
                    (there,) = place.rglob(file.replace(".parquet", ".staged"))
                part = {"part": int(folder.removeprefix("part="))} if folder else {}
                table = pq.ParquetFile(there).read(use_threads=False)
                rows += [row | part for row in table.to_pylist()]
        return found

    def visible(self):
        """The bytes of each file that a reader's pattern finds, in whatever folder."""
        found = (file for place in self._places for file in place.rglob("*.parquet"))
        return {file: file.read_bytes() for file in found}

    def assert_in_place(self):
        contents = self._contents()
        datasets = zip(self._places, ("data", "quarantine"), strict=False)
        listed = {place / path for place, name in datasets for path in contents[name]["paths"]}
        assert self.visible().keys() == listed

    def assert_nothing_unlisted(self):
        kept = {
            self.output / f"_sparkflow/_pieces/piece-{piece['number']:08}-{piece['id']}.{ending}"
            for piece in self._contents()["update"]["pieces"]
            for ending in ("hashes", "changes")
            if piece[ending] is not None
        }
        assert {file for top in self._places for file in top.glob("_sparkflow/_pieces/*")} == kept
        for place in self._places:
            manifests = self._manifests(place)
            assert len(manifests) <= 2
            text = "".join(manifest.read_text() for manifest in manifests)
            for file in {*place.glob("_sparkflow/**/*")} - {*kept, *manifests}:
                is_state = file.parent.name == "_state" and f'"{file.name}"' in text
                is_mark = re.fullmatch(rf"{manifests[-1].stem}\..*\.done", file.name)
                assert is_state or is_mark or (file.is_dir() and file.name[0] == "_"), file

    def end_leases(self):
        """A driver that is said to have crashed is this process, which still looks alive."""
        for place in self._places:
            for lease in place.glob("_sparkflow/_runs/*.lease"):
                lease.unlink()
