"""Works out which inputs of published runs `revert --run` or `--file` means."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from cdclog import serde
from cdclog.errors import InputError
from cdclog.filesystem import exists
from cdclog.pipeline.summary import RunSummary
from cdclog.sources.files.compression import open_plain
from cdclog.sources.files.listing import InputFile, one_file
from cdclog.sources.files.offsets import KnownPrefixes, PrefixIndex
from cdclog.sources.rejects.selection import Selection
from cdclog.state_store.runs import RunState
from cdclog.state_store.source_offsets import SET_ASIDE, Prefix, SeenFile, SourceOffsets, StoredInput
from cdclog.warehouse import Warehouse

_SCHEMA_STAYS = "the schema statements of {} stay, TRUNCATE and DROP among them: only writes are taken back"
_RUNS_NAMED = 10


@dataclass(frozen=True)
class Chosen:
    name: str  # for messages
    argument: str  # on the command line
    inputs: list[StoredInput]
    warnings: list[str] = field(default_factory=list)
    set_aside: list[SeenFile] = field(default_factory=list)
    rejects: list[Selection] = field(default_factory=list)


def of_run(warehouse: Warehouse, run: int) -> Chosen:
    store, name = warehouse.state.offsets, f"run {run}"
    if not (record := warehouse.state.runs.get(run) if 0 < run < 2**31 else None):
        raise InputError(f"{warehouse.state.name} has no run {run}: `cdclog status` lists the latest")
    if record.status is not RunState.PUBLISHED:
        raise InputError(
            f"run {run} was never published, so it has nothing to take back. To have runs pass over a file "
            "that fails, use `cdclog revert --file FILE`"
        )
    summary = serde.loads(RunSummary, record.summary or "")
    if summary.is_removal:
        raise InputError(
            f"run {run} took writes out, which cannot be undone. To have reverted writes again, give "
            "`cdclog run` a file of them that starts differently, such as with a comment"
        )
    # Format 1 did not record a run's inputs, but each mutation has its run.
    inputs = store.inputs_where("run", [run]) or [StoredInput(run, 0, None, "", "", None)]
    warnings = [_SCHEMA_STAYS.format(name)] if summary.input.schema_statements else []
    copies = _copies(
        store, [own.digest for own in inputs if own.digest], dict.fromkeys(own.location for own in inputs)
    )
    warnings += (_stays(own.location, copies[own.digest]) for own in inputs if own.digest in copies)
    chosen = [own for own in inputs if own.digest not in copies]
    rejects = [Selection(run, own.location) for own in chosen] if copies else [Selection(run)]
    return Chosen(name, f"--run {run}", chosen, warnings, rejects=rejects)


def of_file(warehouse: Warehouse, given: str) -> Chosen:
    """The file that runs last read under this name, wherever they first met it and however it grew."""
    store, (name, present) = warehouse.state.offsets, one_file(given)
    seen, located = store.seen([name]).get(name), store.inputs_where("location", [name])
    named, argument = [own for own in located if own.digest], f"--file {shlex.quote(name)}"
    if not (present or seen or named):
        raise InputError(f"{name}: there is no such file, and no run has read one of that name")
    if seen and seen.digest is None:
        raise _unrecorded(name)
    known = _known(store, present)
    digest = (seen and seen.digest) or (named[-1].digest if named else _renamed(store, present, known))
    is_replaced = bool(present and digest) and digest not in {prefix.digest for prefix in known.consumed}
    if is_replaced and present and _has_failed(warehouse, name, known):
        # What was read before is not at fault.
        return Chosen(name, argument, [], list(_namesakes(name, named)), _set_aside(present, seen, digest))

    parts = _parts(store, name, digest, named, known.consumed)
    digests = [part.digest for part in parts]
    inputs = store.inputs_where("digest", digests)
    warnings = [_SCHEMA_STAYS.format(name)] if any(part.has_schema is not False for part in parts) else []
    warnings += _namesakes(name, [own for own in named if own.digest not in digests])
    if is_replaced:
        warnings.append(f"{name} has changed since it was read, so the next run reads it as a new file")
    if copies := _copies(store, digests, {name: present}):
        longest = max(copies, key=digests.index)
        warnings.append(_stays(name, copies[longest]))
        inputs = [own for own in inputs if digests.index(own.digest) > digests.index(longest)]
    rejects = []
    if inputs and not copies:  # Its rejects may have been retried, by runs that recorded no digest for it.
        inputs += (own for own in located if not own.digest and own.run > inputs[0].run)
        rejects = [Selection(file=place, since=inputs[0].run) for place in {own.location for own in inputs}]
    aside = _set_aside(seen if is_replaced else present or seen, seen, digest)
    return Chosen(name, argument, sorted(inputs), warnings, aside, rejects)


def _set_aside(file: InputFile | SeenFile | None, seen: SeenFile | None, digest: str) -> list[SeenFile]:
    aside = file and SeenFile(file.location, file.size, file.modified, SET_ASIDE, digest)
    return [aside] if aside and aside != seen else []


def _known(store: SourceOffsets, file: InputFile | None) -> KnownPrefixes:
    if file:
        with suppress(InputError), open_plain(file.location) as stream:  # A poison file may not even open.
            return PrefixIndex(store).match(stream, None)
    return KnownPrefixes([], [])


def _renamed(store: SourceOffsets, file: InputFile | None, known: KnownPrefixes) -> str:
    """The digest of a file that was read under another name, and that no run has seen under this one."""
    holding = store.seen_holding([prefix.digest for prefix in known.consumed])
    return next((other.digest or "" for other in holding if file and _is_renamed(file, other)), "")


def _is_renamed(one: SeenFile | InputFile, other: SeenFile | InputFile) -> bool:
    """Renaming keeps a file's modification time, and copying seldom does."""
    is_alike = (one.size, one.modified) == (other.size, other.modified)
    return is_alike and not (exists(one.location) and exists(other.location))


def _has_failed(warehouse: Warehouse, name: str, known: KnownPrefixes) -> bool:
    return bool(known.attempted) or any(
        own.location == name and own.run for own in warehouse.state.backlog.waiting()
    )


def _parts(
    store: SourceOffsets, name: str, digest: str, named: Sequence[StoredInput], consumed: list[Prefix]
) -> list[Prefix]:
    """One prefix for each run that read more of the file, shortest first."""
    digests = [*(own.digest for own in named), digest]
    found = {prefix.digest: prefix for _, prefix in store.find_prefixes(digests, None)}
    # Of several with one length, the file's own content decides, or else the latest under its name.
    by_length = {prefix.length: prefix for prefix in (*filter(None, map(found.get, digests)), *consumed)}
    parts = [found[digest]] if digest in found else []
    while parts and parts[-1].read_from in by_length:
        parts.append(by_length[parts[-1].read_from])
    if parts and (parts[-1].read_from or not all(part.location for part in parts)):
        raise _unrecorded(name)
    return parts[::-1]


def _unrecorded(name: str) -> InputError:
    return InputError(
        f"{name} cannot be taken back: some of it was read before cdclog recorded which file each write came "
        "from, or under a name that is gone. `cdclog revert --run N` takes back all that one run read"
    )


def _copies(
    store: SourceOffsets, digests: Sequence[str], names: Mapping[str, InputFile | None]
) -> dict[str, str]:
    """By digest, another file that was skipped as it repeats one of these. Its writes were not stored."""
    holding = store.seen_holding(digests)
    own: list[SeenFile | InputFile] = [
        *filter(None, names.values()),
        *(f for f in holding if f.location in names),
    ]
    others = (file for file in holding if file.location not in names and file.scope != SET_ASIDE)
    return {file.digest or "": file.location for file in others if not any(_is_renamed(file, o) for o in own)}


def _stays(name: str, copy: str) -> str:
    return (
        f"what {name} has in common with {copy} stays, as that file delivered it too: to take it back, "
        f"revert both with --file, as in `cdclog revert --file {shlex.quote(copy)}`"
    )


def _namesakes(name: str, others: list[StoredInput]) -> Iterator[str]:
    if runs := sorted({own.run for own in others if own.mutations != {}}):
        latest = ", ".join(map(str, runs[-_RUNS_NAMED:]))
        yield f"the writes of earlier files named {name} stay: to take them back, give --run ({latest})"
