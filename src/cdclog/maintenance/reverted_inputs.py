"""Works out which inputs of published runs `revert --run` or `--file` means."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from cdclog import serde
from cdclog.errors import InputError
from cdclog.filesystem import exists
from cdclog.pipeline.removal.request import Rewind
from cdclog.pipeline.summary import RunSummary
from cdclog.sources.commitlog.names import is_commit_log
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
    rewind: Rewind = field(default_factory=Rewind)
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
            f"run {run} took writes out, which cannot be undone. To have a reverted file's writes again, "
            "use `cdclog revert --file FILE --reread`, and give the file to `cdclog run`"
        )
    # Format 1 did not record a run's inputs, but each mutation has its run.
    inputs = store.inputs_where("run", [run]) or [StoredInput(run, 0, None, "", "", None)]
    warnings = [_SCHEMA_STAYS.format(name)] if summary.input.schema_statements else []
    copies = _copies(store, inputs, dict.fromkeys(own.location for own in inputs), run)
    warnings += (_stays(own.location, copies[own.digest]) for own in inputs if own.digest in copies)
    chosen = [own for own in inputs if own.digest not in copies]
    rejects = [Selection(run, own.location) for own in chosen] if copies else [Selection(run)]
    return Chosen(name, f"--run {run}", chosen, warnings, rejects=rejects)


def of_file(warehouse: Warehouse, given: str, reread: bool) -> Chosen:
    """The file that runs last read under this name, wherever they first met it and however it grew."""
    store, (name, present) = warehouse.state.offsets, one_file(given)
    if is_commit_log(name):
        raise InputError(
            f"{name}: a segment's writes are in its replicas' too, so give `cdclog revert --run N`"
        )
    seen = store.seen([name]).get(name)
    named = [own for own in store.inputs_where("location", [name]) if own.digest]
    argument = f"--file {shlex.quote(name)}{' --reread' * reread}"
    if not (present or seen or named):
        raise InputError(f"{name}: there is no such file, and no run has read one of that name")
    if seen and seen.digest is None:
        raise _unrecorded(name)
    known = _known(store, present)
    digest = (seen.digest or "") if seen else named[-1].digest if named else _renamed(store, present, known)
    is_held = digest in {prefix.digest for prefix in known.consumed}
    if not is_held and _has_failed(warehouse, name, present, seen, known):
        digest = ""  # What the name held before is not at fault.
    parts = _parts(store, name, digest, named, known.consumed)
    digests, is_replaced = [part.digest for part in parts], bool(present and parts) and not is_held
    inputs = _deliverers(store, name, digests)
    others = [own for own in named if own.digest not in digests]
    warnings = [_SCHEMA_STAYS.format(name)] if any(part.has_schema is not False for part in parts) else []
    warnings += _namesakes(name, others)
    if is_replaced:
        warnings.append(f"{name} has changed since it was read, so the next run reads it as a new file")
    if copies := _copies(store, inputs, {name: present}):
        longest = max(copies, key=digests.index)
        warnings.append(_stays(name, copies[longest]))
        parts = parts[digests.index(longest) + 1 :]
        inputs = [own for own in inputs if own.digest in {part.digest for part in parts}]
    rejects = [Selection(own.run, own.location) for own in inputs]
    if inputs and not copies:
        retried, warning = _retried(warehouse, inputs)
        warnings += filter(None, [warning])
        rejects = list(dict.fromkeys([*rejects, *(Selection(own.run, own.location) for own in retried)]))
        inputs += retried
    rewind = _rewind(store, parts, inputs)
    if reread:
        rewind = replace(rewind, kept=[], reread=[name] if seen or rewind.forgotten else [])
    elif file := seen if is_replaced else present or seen:
        aside = SeenFile(name, file.size, file.modified, SET_ASIDE, digest)
        rewind = replace(rewind, set_aside=[aside] if aside != seen else [])
    return Chosen(name, argument, sorted(inputs), warnings, rewind, rejects)


def _deliverers(store: SourceOffsets, name: str, digests: Sequence[str]) -> list[StoredInput]:
    """Files of equal rows may have been read for different tables, and then the name decides."""
    found = store.inputs_where("digest", digests)
    here = {own.digest for own in found if own.location == name}
    return [own for own in found if own.location == name or own.digest not in here]


def _retried(warehouse: Warehouse, inputs: list[StoredInput]) -> tuple[list[StoredInput], str | None]:
    """The retries of these inputs' rejects, or a warning. A retry records only the name of their file."""
    located = warehouse.state.offsets.inputs_where("location", sorted({own.location for own in inputs}))
    retries = [own for own in located if not own.digest and own.run > inputs[0].run]
    if retries and any(own.digest and own.run < retries[-1].run and own not in inputs for own in located):
        runs = _latest({own.run for own in retries})
        return [], f"retried rejects stay, as they may be of another file of that name: give --run ({runs})"
    return retries, None


def _rewind(store: SourceOffsets, parts: list[Prefix], inputs: list[StoredInput]) -> Rewind:
    """Only the whole file stays consumed, or a corrected one that starts as it did would lose its start."""
    places = {own.location for own in inputs}
    own = [p for _, p in store.find_prefixes([part.digest for part in parts], None) if p.location in places]
    whole = [replace(p, read_from=parts[0].read_from) for p in own if p.digest == parts[-1].digest]
    return Rewind(own, whole)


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


def _has_failed(
    warehouse: Warehouse, name: str, present: InputFile | None, seen: SeenFile | None, known: KnownPrefixes
) -> bool:
    """Whether the name's latest file was refused whole, or given to a run that did not publish it."""
    was_refused = bool(present and seen and (present.size, present.modified) == (seen.size, seen.modified))
    waits = any(own.location == name and own.run for own in warehouse.state.backlog.waiting())
    return was_refused or waits or bool(known.attempted)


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
    store: SourceOffsets,
    inputs: Sequence[StoredInput],
    names: Mapping[str, InputFile | None],
    run: int | None = None,
) -> dict[str, str]:
    """By digest, another file with the content of one of these inputs, unless that run skipped it."""
    digests = [own.digest for own in inputs if own.digest]
    holding = store.seen_holding(digests)
    stored = {
        (own.location, own.digest) for own in store.inputs_where("digest", digests) if own not in inputs
    }
    own: list[SeenFile | InputFile] = [
        *filter(None, names.values()),
        *(f for f in holding if f.location in names),
    ]
    return {
        file.digest or "": file.location
        for file in holding
        if file.location not in names and file.scope != SET_ASIDE and (run is None or file.run != run)
        if (file.location, file.digest) not in stored and not any(_is_renamed(file, o) for o in own)
    }


def _stays(name: str, copy: str) -> str:
    return (
        f"what {name} has in common with {copy} stays, as that file delivered it too: to take it back, "
        f"revert both with --file, as in `cdclog revert --file {shlex.quote(copy)}`"
    )


def _namesakes(name: str, others: list[StoredInput]) -> Iterator[str]:
    if runs := {own.run for own in others if own.mutations != {}}:
        yield f"the writes of earlier files named {name} stay: for those, give --run ({_latest(runs)})"


def _latest(runs: set[int]) -> str:
    return ", ".join(map(str, sorted(runs)[-_RUNS_NAMED:]))
