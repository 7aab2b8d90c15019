"""The host's side of a change to a board's releases. Whatever is not committed is undone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgetpu_pipeline.board.link import Link, LinkError, Machine
from edgetpu_pipeline.board.local import THIS_MACHINE
from edgetpu_pipeline.errors import PipelineError, ToolError
from edgetpu_pipeline.recipe.board import BoardSection
from edgetpu_pipeline.support.files import sha256
from edgetpu_pipeline.support.progress import announce, track

CHUNK_BYTES = 1 << 20
_REPORT_BYTES = 4 << 20  # Room for the report, which is not written yet when the space is checked.


@dataclass(frozen=True)
class Switch:
    """Which release is live now, in `folder` on the board, and which one was before."""

    board: str
    folder: str
    live: str
    before: str | None
    restarted: bool
    pruned: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        replaced = f", in place of {self.before}" if self.before else ""
        restarted = " The restart command succeeded." if self.restarted else " There was no restart command."
        pruned = f" Removed: {', '.join(self.pruned)}." if self.pruned else ""
        place = f"{self.folder}/current" if self.board == THIS_MACHINE else f"{self.board}:{self.folder}/current"
        return f"Release {self.live} is live at {place}{replaced}.{restarted}{pruned}"


class Rollout:
    """Made by `rolling_out`, which holds the board's lock."""

    def __init__(self, keeper: Link, board: str, section: BoardSection, folder: str, live: str | None) -> None:
        self._keeper, self._board, self._section, self._folder = keeper, board, section, folder
        self.was_live = live
        self.committing = False

    def live_manifest(self) -> str:
        """The text of the live release's model.json, or nothing."""
        return self._keeper.call("live_manifest")

    def begin(self, files: Mapping[str, bytes]) -> str:
        """Upload a new release, and return its folder."""
        incoming = self._keeper.call("begin", size_bytes=sum(map(len, files.values())) + _REPORT_BYTES)
        self.add(files)
        return incoming

    def add(self, files: Mapping[str, bytes]) -> None:
        chunks = [(name, start) for name, data in files.items() for start in range(0, len(data) or 1, CHUNK_BYTES)]
        for name, start in track(chunks, "Uploading", len(chunks)):
            self._keeper.call("append", name=name, content=files[name][start : start + CHUNK_BYTES])
        announce("Verifying checksums")
        self._keeper.call("verify", checksums={name: sha256(content) for name, content in files.items()})

    def free_the_coral(self) -> None:
        if self._section.stop:
            announce("Stopping the application")
            self._keeper.call("stop", command=self._section.stop, patience=self._section.timeout_seconds)

    def activate(self) -> Switch:
        return self._switch("activate", keep=self._section.keep_releases)

    def step_back(self) -> Switch:
        return self._switch("step_back", keep=None)

    def _switch(self, method: str, keep: int | None) -> Switch:
        announce("Switching and restarting" if self._section.restart else "Switching")
        live = self._keeper.call(method, patience=self._section.timeout_seconds)
        self.committing = True
        pruned = self._keeper.call("commit", keep=keep)
        return Switch(self._board, self._folder, live, self.was_live, bool(self._section.restart), tuple(pruned))


@contextmanager
def rolling_out(board: Machine, name: str, section: BoardSection, create: bool) -> Iterator[Rollout]:
    """An error from inside the block gains a sentence on the state that the board is left in."""
    timeout = section.timeout_seconds
    # After a cut, the board may have to see one command out and run another, to restart the old release.
    with Link(board, "releases", timeout, grace=2 * timeout + 10) as keeper:
        folder = section.folder or f"~/edgetpu/{name}"
        if section.local:  # On a board, a relative folder counts from the home folder.
            folder = str(Path(folder).expanduser().absolute())
        state = keeper.call("open", folder=folder, create=create, restart=section.restart, timeout=timeout)
        rollout = Rollout(keeper, board.name, section, **state)
        try:
            yield rollout
        except PipelineError as error:
            error.remedy += "\n" + _undo(keeper, rollout, error, timeout)
            raise


def _undo(keeper: Link, rollout: Rollout, error: PipelineError, timeout: int) -> str:
    unchanged = f"Release {rollout.was_live} stays live." if rollout.was_live else "No release is live, as before."
    if rollout.committing:
        return "The switch was not confirmed: either release may be live, and both are whole. Look at `current`."
    try:
        keeper.call("undo", patience=timeout)
    except LinkError:
        return unchanged  # The board undoes it all by itself when the link ends.
    except ToolError as second:
        again = "failed for it too" if second.cause == error.cause else f"failed ({second.cause})"
        return f"{unchanged} Restarting {again}, so the application may be down."
    return unchanged
