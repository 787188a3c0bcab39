"""The commands that take those of MinIO's tools, mc and warp."""

import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from storbench.base.errors import Refused
from storbench.base.inputs import protect
from storbench.base.options import Group
from storbench.cli.command import Command, flag, path_argument
from storbench.cli.flags import DIALECT_SETTINGS, RunFlags, given, run_flags, workload_flags
from storbench.cli.loads import name_kept
from storbench.cli.running import run_and_report, show
from storbench.cli.status import name_flags, say
from storbench.workloads.s3 import CHECKSUMS, S3

if TYPE_CHECKING:
    from storbench.results.result import Result


class _Screened(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # as it is for completion
            from storbench.dialects.mc import screen

            valued = [each for each in self.flags if not each.is_flag]
            screen(args, {name.lstrip("-") for each in valued for name in each.opts})
        return super().parse_args(ctx, args)


# As in any Go program, a long flag may have one dash.
@click.command(cls=_Screened, no_args_is_help=True)
@path_argument("words", nargs=-1, metavar="cp SOURCE... TARGET")
@flag("--recursive", "-recursive", "-r", is_flag=True, help="Copy directories.")
@flag(
    "--config-dir",
    "-config-dir",
    "-C",
    metavar="DIR",
    help="Where mc keeps its aliases. Default: ~/.mc.",
)
@flag(
    "-q",
    "-quiet",
    "is_quiet",
    is_flag=True,
    envvar="MC_QUIET",
    group=Group.OUTPUT,
    common=False,
    help="As --quiet.",
)
@flag("--max-workers", "-max-workers", metavar="N", default=0, help="Requests in flight.")
@flag("--disable-multipart", "-disable-multipart", is_flag=True, help="Put files whole.")
@flag(
    "--insecure",
    "-insecure",
    is_flag=True,
    envvar="MC_INSECURE",
    help="Don't check the TLS certificate.",
)
@flag(
    "--checksum",
    "-checksum",
    metavar="KIND",
    group=Group.OBJECTS,
    choices=lambda: map(str.upper, CHECKSUMS),
    help="Send CRC32, CRC32C, CRC64NVME, SHA256 or MD5.",
)
@flag("--md5", "-md5", is_flag=True, group=Group.OBJECTS, common=False, help="As --checksum MD5.")
@flag(
    "--enc-s3",
    "-enc-s3",
    metavar="ALIAS/PREFIX",
    multiple=True,
    group=Group.OBJECTS,
    help="Encrypt with the store's key.",
)
@flag(
    "--enc-kms",
    "-enc-kms",
    metavar="ALIAS/PREFIX=KEY",
    multiple=True,
    group=Group.OBJECTS,
    help="Encrypt with a KMS key.",
)
@flag(
    "--storage-class",
    "-storage-class",
    "--sc",
    "-sc",
    metavar="NAME",
    group=Group.OBJECTS,
    help="The storage class of new objects.",
)
@flag(
    "--attr",
    "-attr",
    metavar="KEY=VALUE;...",
    default="",
    group=Group.OBJECTS,
    help="Metadata of new objects.",
)
@flag(
    "--no-color",
    "-no-color",
    is_flag=True,
    envvar="MC_NO_COLOR",
    group=Group.OUTPUT,
    common=False,
    help="Draw the progress bar without colour.",
)
@click.option("--disable-pager", "--dp", "-dp", is_flag=True, hidden=True, expose_value=False)
@workload_flags(S3, only={"accept"})
@run_flags
def mc_command(
    words: tuple[str, ...],
    recursive: bool,
    config_dir: str | None,
    is_quiet: bool,
    max_workers: int,
    disable_multipart: bool,
    insecure: bool,
    checksum: str | None,
    md5: bool,
    enc_s3: tuple[str, ...],
    enc_kms: tuple[str, ...],
    storage_class: str | None,
    attr: str,
    no_color: bool,
    accept: tuple[str, ...],
    flags: RunFlags,
) -> int:
    """Run an `mc cp` command, with mc's aliases and layout, and say what it took.

    Aliases come from mc's config file and from MC_HOST_NAME. docs/mc.md has every flag.

    Examples:
    storbench mc cp --recursive dataset local/my-bucket/
    storbench mc cp --recursive local/my-bucket/dataset dataset-download
    """
    from storbench.dialects import mc
    from storbench.s3.access import Aliases

    name_flags(sse="--enc-s3", ca_bundle="mc a file in certs/CAs")
    mc.screen_environment()
    if flags.cluster:
        raise Refused("--cluster does not apply to a copy, whose files are here; leave it out")
    if no_color:
        os.environ["NO_COLOR"] = "1"
    options: dict[str, Any] = {
        "recursive": recursive,
        "accept": accept,
        "insecure": insecure,
        "checksum": mc.checksum_of(checksum, md5),
        "storage_class": storage_class,
        "headers": mc.headers_of(attr),
    }
    encryption = mc.Encryption.parse(
        enc_s3 or [os.environ.get("MC_ENC_S3", "")], enc_kms or [os.environ.get("MC_ENC_KMS", "")]
    )
    if max_workers:
        options["concurrency"] = max_workers
    if config_dir:
        protect(os.path.expanduser(os.path.join(config_dir, "config.json")), "mc's configuration")
    with Aliases(config_dir) as aliases:
        work = mc.to_work(words[1:], aliases, disable_multipart, encryption, **options)
        return run_and_report(
            work,
            replace(flags, quiet=flags.quiet or is_quiet),
            lambda result: say(mc.summary(result), stderr=False),
            is_dialect=True,
        )


def _warp_commands(context: click.Context, _: object, typed: str) -> list[str]:
    names = () if context.params["words"] else ("get", "put", "mixed", "stat", "list", "delete")
    return [name for name in names if name.startswith(typed)]


@click.command(cls=Command, context_settings=DIALECT_SETTINGS, no_args_is_help=True)
@click.argument(
    "words",
    nargs=-1,
    type=click.UNPROCESSED,
    metavar="COMMAND [FLAG]...",
    shell_complete=_warp_commands,
)
@workload_flags(S3, only={"accept", "ca_bundle", "max_error_rate", "threads", "timeout"})
@run_flags
def warp_command(words: tuple[str, ...], flags: RunFlags, **options: Any) -> int:
    """Run a warp command: get, put, mixed, stat, list or delete.

    \b
    --host HOST:PORT      The servers. Default: 127.0.0.1:9000.
    --access-key KEY      The credentials, with --secret-key.
    --tls                 Use https.
    --bucket NAME         Default: warp-benchmark-bucket.
    --obj.size SIZE       The size of each object.
    --objects N           The number of objects to create first.
    --concurrent N        Requests in flight. Default: 20.
    --duration TIME       How long to run. Default: 5m.
    --autoterm            Stop as soon as the rate is steady.

    Unlike warp it never empties the bucket, and errors fail the run. docs/warp.md has every flag.

    Examples:
    storbench warp put --host localhost:9000 --access-key KEY \\
        --secret-key SECRET --obj.size 1MiB --duration 30s
    storbench warp mixed --host minio{1...4}:9000 --access-key KEY \\
        --secret-key SECRET --duration 60s --require 'get.p99 <= 50ms'
    """
    from storbench.dialects.warp.command import parse
    from storbench.dialects.warp.jobs import to_job

    name_flags(sse="--sse-s3-encrypt", existing="--list-existing", steady="--autoterm.pct")
    name_flags(duration="--duration", concurrency="--concurrent", objects="--objects")
    parsed = parse(words)
    job = to_job(parsed).replace(**given(options))
    return run_and_report(
        job, replace(flags, quiet=flags.quiet or parsed["quiet"]), partial(_report_as_warp, job)
    )


def _report_as_warp(job: S3, result: "Result") -> None:
    from storbench.dialects.warp.report import text_report

    show(result)
    name_kept(job, result)
    click.echo(text_report(result))
