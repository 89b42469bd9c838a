"""What an update has left in its folders: the saved calls, and the files that readers see."""

import collections

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

import sparkflow as sf
from sparkflow.files.outputs import names, records
from sparkflow.files.outputs.folder import OutputFolder
from sparkflow.files.stores.locating import locate
from tests.chaos.outputs import require_totals, values_of
from tests.chaos.updates.script import call_of


class Folders:
    """An output, and its quarantine if it has one."""

    def __init__(self, out, bad=None):
        self._uris = [str(uri) for uri in (out, bad) if uri]
        self._folders = [OutputFolder(locate(uri, "a folder")) for uri in self._uris]
        self._rows = {}  # by the piece's id
        self._committed = [set() for _ in self._uris]  # the files of every commit that was seen

    def latest(self):
        return self._folders[0].latest()

    def pieces(self):
        """Those of the last commit, and those that were saved for the next."""
        latest, place = self.latest(), self._folders[0].pieces
        saved = records.read(place, records.among(place.names(), latest.following))
        return [*(latest.ledger.pieces if latest.ledger else ()), *saved]

    def rows(self, pieces):
        for piece in pieces:
            if piece.id not in self._rows:
                pairs = zip(self._folders, (piece.files, piece.quarantined), strict=False)
                found = [row for folder, files in pairs for f in files for row in _read(folder, f)]
                assert len(found) == piece.rows, "a piece has other rows than its record says"
                self._rows[piece.id] = found
        return [row for piece in pieces for row in self._rows[piece.id]]

    def calls(self, pieces):
        """The id and the draw of each call that made some pieces."""
        return collections.Counter(map(call_of, self.rows(pieces)))

    def require_only_commits(self):
        """No reader finds a file that no commit lists, and the state is that of the last commit."""
        seen = [set(filter(_is_seen, _files_in(uri))) for uri in self._uris]
        latest = self.latest()
        datasets = [latest.contents.data, latest.contents.quarantine] if latest.number else []
        for committed, dataset in zip(self._committed, datasets, strict=False):
            committed.update(file.path for file in dataset.files)
        for found, committed in zip(seen, self._committed, strict=True):
            assert found <= committed, f"a reader sees {found - committed}, which no commit lists"
        if latest.number:
            loaded = values_of(sf.load(self._uris[0], allow_pickle=True))
            require_totals("sf.load", loaded, self.rows(latest.ledger.pieces))

    def leftovers(self):
        """The files of runs and of pieces that the last commit does not need."""
        pieces = self.latest().ledger.pieces
        kept = {f"{names.HIDDEN}/{names.PIECES}/{name}" for piece in pieces for name in piece.kept}
        found = (path for uri in self._uris for path in _files_in(uri))
        hidden = (path for path in found if "/_pieces/" in path or "/_runs/" in path)
        # The draft of a lease may name no process, and then it goes only when it is old.
        return [path for path in hidden if path not in kept and ".lease." not in path]


def _read(folder, file):
    """The rows of a piece's file, which a commit may move at any time."""
    try:
        data = (folder.pieces / names.staged_name(file.name)).read()
    except sf.SparkflowError:
        data = (folder.place / file.path).read()
    return pq.ParquetFile(pa.BufferReader(data)).read().to_pylist()


def _files_in(uri):
    system, path = fs.FileSystem.from_uri(uri)
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    return [info.path[len(path) + 1 :] for info in found if info.is_file]


def _is_seen(path):
    """Some readers pass over hidden names, and others take every name that ends in .parquet."""
    return path.endswith(".parquet") or not any(part[0] in "_." for part in path.split("/"))
