"""Makes an upload the workspace's default code if its run was applied or had no changes, and at no other time.

HCP Terraform does most of that by itself for a provisional version. Other servers make any new version the default, and
nothing but another upload can undo that. So this looks at what the default is, and uploads a copy where it is wrong.
"""

from functools import partial

from pydantic import ValidationError

from planwave.errors import RunEnded, TransientError
from planwave.hcp.api.catalog import workspace_id_of
from planwave.hcp.api.configurations import Configurations, VersionKind
from planwave.hcp.api.transport import RequestRefused
from planwave.model.backend import Run
from planwave.vocabulary import Frozen

_NOTE = "upload"


class UploadRecord(Frozen):
    """What the journal has of an attempt's upload, so that `resume` and `cancel` can finish it."""

    before: str | None  # the version with the workspace's own code, or our copy of it
    code: str = ""  # a hash of what the workspace reads of the archive
    version: str | None = None  # the one for the run, once it is ready
    created: tuple[str, ...] = ()  # every version that the attempt has made
    unanswered: int = 0  # requests that may have made further ones
    is_owed: bool = False  # putting `before` back has failed
    is_settled: bool = False  # nothing is left to do about the default

    @classmethod
    def of(cls, run: Run) -> "UploadRecord | None":
        try:
            return cls.model_validate(run.notes.get(_NOTE))
        except ValidationError:
            return None

    def save(self, run: Run, **changes: object) -> None:
        run.remember(**{_NOTE: self.model_copy(update=changes).model_dump(mode="json")})


def update_record(run: Run, **changes: object) -> None:
    if record := UploadRecord.of(run):
        record.save(run, **changes)


def note_version(run: Run, version_id: str | None) -> None:
    """For `Configurations.send`."""
    if record := UploadRecord.of(run):
        created = (*record.created, version_id) if version_id else record.created
        record.save(run, created=created, unanswered=record.unanswered + (-1 if version_id else 1))


class DefaultCodeKeeper:
    def __init__(self, configurations: Configurations) -> None:
        self._configurations = configurations

    async def first_record(self, run: Run, last_attempt: Run | None) -> UploadRecord:
        """An upload that the last attempt could not take back must not pass for the workspace's own code."""
        default = (await self._configurations.default_of(workspace_id_of(run.workspace))).appliable
        last = UploadRecord.of(last_attempt) if last_attempt else None
        if last and last.is_owed and not last.is_settled and default in (last.before, *last.created):
            return last.model_copy(update={"version": None})
        return UploadRecord(before=default)

    async def put_back(self, run: Run) -> bool:
        """Returns whether the upload had become the default. If it raises, the workspace has a warning."""
        record = UploadRecord.of(run)
        if record is None or record.is_settled:
            return False
        try:
            return await self._put_back(run, record)
        except (RequestRefused, TransientError) as error:
            update_record(run, is_owed=True)
            earlier = f"the earlier code, {record.before}," if record.before else "the earlier code"
            run.set_warning(
                f"The upload may have become its default code without being applied. Upload {earlier} again before "
                "anybody starts a run there."
            )
            kind = TransientError if isinstance(error, TransientError) else RunEnded
            raise kind(f"the workspace's earlier code could not be put back as its default: {error}") from None

    async def keep(self, run: Run, archive: bytes | None) -> None:
        """Without the archive, it is fetched."""
        record = UploadRecord.of(run)
        if record is None or record.is_settled or record.version is None:
            return
        code = await self._configurations.default_of(workspace_id_of(run.workspace))
        warning = None
        if code.appliable != record.version:
            if await self._is_newer_code(code.appliable, record):
                warning = f"Somebody has uploaded {code.appliable} since, and it stays the default code."
            else:
                await self._make_current(run, archive or await self._configurations.fetch(record.version))
                run.say("The uploaded code is now the workspace's default.")
        run.set_warning(warning)
        update_record(run, is_settled=True)

    async def _put_back(self, run: Run, record: UploadRecord) -> bool:
        default = (await self._configurations.default_of(workspace_id_of(run.workspace))).default
        is_ours = default is not None and default != record.before and await self._is_ours(default, record)
        before, has_no_other = record.before, is_ours and record.before is None
        if is_ours and before:
            before = await self._make_current(run, await self._configurations.fetch(before))
            run.say("This server makes each upload the default, so the workspace's earlier code was uploaded again.")
        if has_no_other:
            before = default
            run.set_warning("This server has made the upload its default code, and it had no other to put back.")
        elif record.is_owed:
            run.set_warning(None)
        if is_ours or record.is_owed:
            update_record(run, before=before, is_owed=False)
        return is_ours

    async def _is_ours(self, version_id: str, record: UploadRecord) -> bool:
        if version_id in record.created:
            return True
        return bool(record.unanswered) and (await self._configurations.read(version_id)).text("status") == "pending"

    async def _is_newer_code(self, version_id: str | None, record: UploadRecord) -> bool:
        if version_id is None or version_id == record.before or await self._is_ours(version_id, record):
            return False
        try:
            # Another rollout's `plan` may have put the earlier code back once more.
            fetch = self._configurations.fetch
            return record.before is None or await fetch(version_id) != await fetch(record.before)
        except RequestRefused:
            return True

    async def _make_current(self, run: Run, archive: bytes) -> str:
        workspace_id = workspace_id_of(run.workspace)
        return await self._configurations.send(workspace_id, archive, VersionKind.CURRENT, partial(note_version, run))
