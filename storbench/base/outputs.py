"""Writing the files that users ask for. Every output goes through `write_atomically`."""

import errno
import fcntl
import os
import re
import stat
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from storbench.base.errors import Refused, describe_os_error
from storbench.base.inputs import (
    Input,
    Name,
    check_unused_afterwards,
    find_same,
    is_same_file,
    note_written,
    protected_as,
    read_limited,
    real_path,
)

LOG_MAGIC = b"storbench operations 1\n"  # the start of the one output that is not text
_ACL = "system.posix_acl_access"
LOG = "an earlier log of operations"
_SHARED_MEMORY = "/dev/shm"
_MAX_LINKS = 40  # as in the kernel
_SOURCE_SUFFIXES = (".py", ".ipynb", ".ini", ".toml", ".cfg")
_SETTINGS_FILES = ("~/.aws/config", "~/.aws/credentials", "~/.boto")
_SETTINGS_VARIABLES = (
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CREDENTIAL_FILE", "BOTO_CONFIG"),
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    *("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "MC_CONFIG_ENV_FILE"),
)
_PROFILE_KEYS = re.compile(
    r"(?im)^[ \t]*(?:ca_bundle|web_identity_token_file|credential_process)[ \t]*[=:](.*)"
)


def temporary_directory() -> str:
    """Python's, or else the one place that a container with a read-only root can write in.

    That then becomes Python's too, for the libraries that ask it.
    """
    import tempfile  # not for every start-up

    try:
        return tempfile.gettempdir()
    except FileNotFoundError:
        if not os.access(_SHARED_MEMORY, os.W_OK):
            raise Refused(
                "there is no directory for temporary files; set TMPDIR to a writable one"
            ) from None
    tempfile.tempdir = _SHARED_MEMORY
    return _SHARED_MEMORY


def is_stdout(path: Name) -> bool:
    """Whether this is /dev/stdout under any name, or the file that it is redirected to."""
    real = real_path(path)
    return _descriptor(path) == 1 or (os.path.isfile(real) and is_same_file(os.stat(real), 1))


def is_fifo_or_null(path: Name) -> bool:
    """Whether this is a named pipe or /dev/null, which hold nothing that a write could replace."""
    try:
        status = os.stat(real_path(path))
    except (OSError, ValueError):
        return False
    is_null = stat.S_ISCHR(status.st_mode) and is_same_file(status, os.devnull)
    return _descriptor(path) is None and (stat.S_ISFIFO(status.st_mode) or is_null)


def _descriptor(path: Name) -> int | None:
    """The open file that a name such as /dev/stderr or /dev/fd/3 stands for; -1 if not ours."""
    name = os.path.expanduser(path)
    for _ in range(_MAX_LINKS):
        directory = os.path.realpath(os.path.dirname(name))
        name = os.path.join(directory, os.path.basename(name))
        if found := re.fullmatch(r"(/proc/\d+)(?:/task/\d+)?/fd/(\d{1,9})", name):
            return int(found[2]) if found[1] == os.path.realpath("/proc/self") else -1
        if not os.path.islink(name):
            break
        name = os.path.join(directory, os.readlink(name))
    return None


def check_distinct(outputs: Iterable[tuple[str, Name]]) -> None:
    """Refuse two outputs, each given with its flag, of which one would replace the other."""
    flags: dict[object, str] = {}
    for flag, path in outputs:
        if _descriptor(path) is not None:
            continue
        real = real_path(path)
        identity: object = real
        if os.path.exists(real):
            status = os.stat(real)
            identity = (status.st_dev, status.st_ino)
        if identity in flags:
            raise Refused(f"{flags[identity]} and {flag} both name {path}; give each its own file")
        flags[identity] = flag


def check_writable(path: Name, updates: str = "") -> None:
    """Refuse before a run what would lose its result, or the user's data, afterwards.

    `updates` is the kind of protected file that this output is a new version of.
    """
    try:
        descriptor = _descriptor(path)
        if descriptor is None:
            problem = _file_problem(path, updates)
        else:
            problem = _stream_problem(descriptor)
    except OSError as error:
        error.filename = None
        problem = describe_os_error(error)
    if problem:
        raise Refused(f"can't write {path}: {problem}")


def check_log(path: Name) -> None:
    """The same for a log of operations, which may replace an earlier one."""
    if _descriptor(path) is not None:
        raise Refused(f"can't write {path}: a log of operations needs a file; give a file name")
    check_writable(path, LOG)


def _stream_problem(descriptor: int) -> str | None:
    with suppress(OSError, ValueError):
        writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
        if writable and not stat.S_ISBLK(os.fstat(descriptor).st_mode):
            return None
    return "it is not an output stream of this process; give a file name"


def _file_problem(path: Name, updates: str) -> str | None:
    file = Path(real_path(path))
    if file.is_dir() or os.fspath(path).endswith("/"):
        return "it is a directory; give a file name"
    if not file.parent.is_dir():
        return "its directory does not exist; create it first"
    exists = os.path.lexists(file)
    if (exists and not file.is_file()) or file.parent == Path("/dev"):
        return "it is not a regular file; give another name"
    if not os.access(file.parent, os.W_OK):
        return "its directory is not writable; choose another"
    if exists and (reason := _reason_to_keep(path, file, updates)):
        return f"{reason}; give another name"
    return None


def _reason_to_keep(path: Name, file: Path, updates: str) -> str | None:
    status = file.stat()
    if what := protected_as(file, updates):
        return f"it is {what}"
    if file.suffix in _SOURCE_SUFFIXES or Path(path).suffix in _SOURCE_SUFFIXES:
        return "it is a source or configuration file"
    if find_same(file, _settings_files()):
        return "it holds settings or credentials for S3"
    if is_same_file(status, 1) or is_same_file(status, 2):
        return "standard output or standard error is redirected to it"
    # The kernel would let root replace a file that was made read-only in order to keep it.
    if not status.st_mode & 0o222 or not os.access(file, os.W_OK):
        return "it is read-only"
    if not os.access(file, os.R_OK):
        return "it can't be read, so it may hold anything"
    if status.st_nlink > 1 and os.geteuid() not in (0, status.st_uid):
        return "it is another user's, and has another name that would lose its data"
    with file.open("rb") as stream:
        start = stream.read(2**16)
    if b"\0" in start and not (updates == LOG and start.startswith(LOG_MAGIC)):
        return "it holds data, not text"
    if re.search(rb"(?m)^-----BEGIN ", start):
        return "it holds a certificate or a key"
    return None


def _settings_files() -> Iterator[str]:
    """The files that boto3 and mc take settings from, and those that an AWS profile names."""
    named = [os.environ[name] for name in _SETTINGS_VARIABLES if name in os.environ]
    mc_config = os.path.join(os.environ.get("MC_CONFIG_DIR") or "~/.mc", "config.json")
    for name in (*_SETTINGS_FILES, *named, mc_config):
        file = os.path.expanduser(os.path.expandvars(name))
        yield file
        with suppress(Refused):
            if os.path.isfile(file):
                text = os.fsdecode(read_limited(file, 2**20, "a settings file", is_input=False))
                for value in _PROFILE_KEYS.findall(text):
                    words = (value.strip(), *value.split())
                    yield from (os.path.expanduser(word.strip("\"'")) for word in words)


def write_atomically(
    path: Name, text: str | Iterable[str], *, updates: str = "", inputs: Collection[Input] = ()
) -> None:
    """The file is whole, old or new, whenever the process or the machine dies.

    It keeps its owner and permissions. A stream such as /dev/stdout is written where it stands.
    `inputs` are those of the runs that the text is about.
    """
    from storbench.base.signals import uninterrupted

    check_unused_afterwards(path, inputs)
    check_writable(path, updates)
    pieces = [text] if isinstance(text, str) else text
    if _descriptor(path) is not None:
        for piece in pieces:
            append_text(path, piece)
        return
    with _naming(path), uninterrupted(bounded=False):
        _replace(Path(real_path(path)), map(_encoded, pieces))
        note_written(path)


def append_text(path: Name, text: str) -> None:
    """To a file that has passed `check_writable`."""
    descriptor = _descriptor(path)
    with _naming(path):
        # With `--live -`, sys.stdout is standard error, and holds nothing for this stream.
        if descriptor is not None and sys.stdout is not sys.stderr:
            sys.stdout.flush()
        target = real_path(path) if descriptor is None else descriptor
        with open(target, "ab", closefd=descriptor is None) as stream:
            stream.write(_encoded(text))


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


@contextmanager
def _naming(path: Name) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _replace(file: Path, content: Iterable[bytes]) -> None:
    temporary = file.with_name(f".storbench-{os.urandom(6).hex()}.tmp")
    exists = file.exists()
    mode = 0o600 if exists else 0o666
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            stream.writelines(content)
            stream.flush()
            os.fsync(stream.fileno())
        try:
            if exists:
                _copy_permissions(file, temporary)
            temporary.replace(file)
        except OSError as error:
            # Only root can give a file to another user, and no one can replace a bind mount.
            is_only_name = exists and file.stat().st_nlink <= 1
            if not is_only_name or error.errno not in (errno.EPERM, errno.EINVAL, errno.EBUSY):
                raise
            with temporary.open("rb") as new:
                temporary.unlink()
                file.write_bytes(new.read())
    finally:
        temporary.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    wanted, given = old.stat(), new.stat()
    if (wanted.st_uid, wanted.st_gid) != (given.st_uid, given.st_gid):
        os.chown(new, wanted.st_uid, wanted.st_gid)
    with suppress(OSError):  # most files have no ACL, and some file systems have none
        os.removexattr(new, _ACL)
    with suppress(OSError):
        os.setxattr(new, _ACL, os.getxattr(old, _ACL))
    if new.stat().st_mode != wanted.st_mode:
        new.chmod(stat.S_IMODE(wanted.st_mode))
