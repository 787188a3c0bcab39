"""warp's commands and flags: those that are honoured, that change nothing, and that are refused."""

from typing import TypeAlias

# A switch's default is False, and that of a flag which may be repeated is an empty tuple.
Default: TypeAlias = str | bool | tuple[str, ...]

COMMON: dict[str, Default] = {
    "host": "127.0.0.1:9000",
    "bucket": "warp-benchmark-bucket",
    "concurrent": "20",
    "duration": "5m",
    "rps-limit": "0",
    "autoterm.dur": "15s",
    "autoterm.pct": "7.5",
    "analyze.skip": "0",
    "add-metadata": (),
    "tag": (),
    **dict.fromkeys(("access-key", "secret-key", "session-token", "region", "lookup"), ""),
    **dict.fromkeys(("prefix", "checksum", "storage-class"), ""),
    **dict.fromkeys(("tls", "insecure", "noprefix", "noclear", "keep-data", "autoterm"), False),
    **dict.fromkeys(("obj.randsize", "md5", "encrypt", "sse-s3-encrypt", "quiet"), False),
    **dict.fromkeys(("disable-multipart", "disable-sha256-payload"), False),
    # These change nothing.
    **dict.fromkeys(("no-color", "debug", "full", "stress", "analyze.v"), False),
    **dict.fromkeys(("sndbuf", "rcvbuf", "benchdata"), ""),
}
COMMANDS: dict[str, dict[str, Default]] = {
    "get": {
        "objects": "2500",
        "obj.size": "10MiB",
        "part.size": "",
        "range": False,
        "range-size": "",
        "list-existing": False,
    },
    "put": {"obj.size": "10MiB", "part.size": ""},
    "mixed": {
        "objects": "2500",
        "obj.size": "10MiB",
        "get-distrib": "45",
        "stat-distrib": "30",
        "put-distrib": "15",
        "delete-distrib": "10",
    },
    "stat": {"objects": "10000", "obj.size": "1KB", "list-existing": False},
    "list": {"objects": "10000", "obj.size": "1KB", "max-keys": "100"},
    "delete": {"objects": "25000", "obj.size": "1KiB", "batch": "100", "list-existing": False},
}
VARIABLES = ("host", "access-key", "secret-key", "session-token", "tls", "region")
SHORT = {"q": "quiet"}

# Flags that change nothing with these values, and are refused with any other.
ONLY = {
    "host-select": ("weighed", "roundrobin"),
    "obj.generator": ("random",),
    "signature": ("s3v4",),
    "versions": ("1",),
    "analyze.dur": ("1s",),
}

_USE_WARP = "use warp itself for that"
_REFUSED = {
    "json stdout analyze.out": "use --save FILE, or --save - for JSON",
    "analyze.op analyze.host": "the report has every operation and host",
    "warp-client syncstart": "use --cluster to run on many hosts",
    "ktls": "use --tls",
    "http2 disable-http-keepalive": "each request in flight keeps an HTTP/1.1 connection",
    "resolve-host": "give each address in --host",
    "list-flat": "a listing always descends; narrow it with --prefix",
    "part.size": "it applies only to warp put and warp get",
    "influxdb web serverprof rdma rdma.window sts-web-token post metadata": _USE_WARP,
}
REFUSED = {name: remedy for names, remedy in _REFUSED.items() for name in names.split()}
REFUSED_VARIABLES = ("ktls", "influxdb-connect", "rdma", "sts-web-token")
