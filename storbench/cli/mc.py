import os
from dataclasses import replace
from typing import Any

import click

from storbench.base.errors import Refused
from storbench.base.inputs import protect
from storbench.cli.running import RunFlags, run_and_report, run_flags
from storbench.cli.status import name_flags
from storbench.dialects.mc import (
    Encryption,
    checksum_of,
    headers_of,
    screen,
    screen_environment,
    summary,
    to_work,
)
from storbench.s3.aliases import Aliases


class _Screened(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        valued = (p for p in self.params if isinstance(p, click.Option) and not p.is_flag)
        screen(args, {name.lstrip("-") for option in valued for name in option.opts})
        return super().parse_args(ctx, args)


# As in any Go program, a long flag may have one dash.
@click.command(cls=_Screened, no_args_is_help=True)
@click.argument("words", nargs=-1, metavar="cp SOURCE... TARGET")
@click.option("--recursive", "-recursive", "-r", is_flag=True, help="Copy directories.")
@click.option("--config-dir", "-config-dir", "-C", metavar="DIR", help="Default: ~/.mc.")
@click.option("-q", "-quiet", "is_quiet", is_flag=True, envvar="MC_QUIET", help="As --quiet.")
@click.option("--max-workers", "-max-workers", metavar="N", default=0, help="Requests in flight.")
@click.option("--disable-multipart", "-disable-multipart", is_flag=True, help="Put files whole.")
@click.option(
    "--insecure",
    "-insecure",
    is_flag=True,
    envvar="MC_INSECURE",
    help="Don't check the TLS certificate.",
)
@click.option(
    "--checksum", "-checksum", metavar="KIND", help="CRC32, CRC32C, CRC64NVME, SHA256, MD5."
)
@click.option("--md5", "-md5", is_flag=True, help="As --checksum MD5.")
@click.option(
    "--enc-s3",
    "-enc-s3",
    metavar="ALIAS/PREFIX",
    multiple=True,
    help="Encrypt with the store's key.",
)
@click.option(
    "--enc-kms",
    "-enc-kms",
    metavar="ALIAS/PREFIX=KEY",
    multiple=True,
    help="Encrypt with a KMS key.",
)
@click.option(
    "--storage-class", "-storage-class", "--sc", "-sc", metavar="NAME", help="Of new objects."
)
@click.option(
    "--attr", "-attr", metavar="KEY=VALUE;...", default="", help="Metadata of new objects."
)
@click.option("--no-color", "-no-color", is_flag=True, envvar="MC_NO_COLOR", help="A plain bar.")
@click.option("--disable-pager", "--dp", "-dp", is_flag=True, hidden=True, expose_value=False)
@click.option(
    "--accept",
    metavar="CODE",
    multiple=True,
    help="Codes of findings that should not invalidate the run.",
)
@run_flags
def command(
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

    \b
    storbench mc cp --recursive dataset local/ml-datasets/
    storbench mc cp --recursive local/ml-datasets dataset-download

    Aliases come from mc's config file and from MC_HOST_NAME. docs/mc.md has every flag.
    """
    name_flags(sse="--enc-s3", ca_bundle="mc a file in certs/CAs")
    screen_environment()
    if flags.cluster:
        raise Refused("--cluster does not apply to a copy, whose files are here; leave it out")
    if no_color:
        os.environ["NO_COLOR"] = "1"
    options: dict[str, Any] = {
        "recursive": recursive,
        "accept": accept,
        "insecure": insecure,
        "checksum": checksum_of(checksum, md5),
        "storage_class": storage_class,
        "headers": headers_of(attr),
    }
    encryption = Encryption.parse(
        enc_s3 or [os.environ.get("MC_ENC_S3", "")], enc_kms or [os.environ.get("MC_ENC_KMS", "")]
    )
    if max_workers:
        options["concurrency"] = max_workers
    if config_dir:
        protect(os.path.expanduser(os.path.join(config_dir, "config.json")), "mc's configuration")
    with Aliases(config_dir) as aliases:
        work = to_work(words[1:], aliases, disable_multipart, encryption, **options)
        return run_and_report(
            work,
            replace(flags, quiet=flags.quiet or is_quiet),
            lambda result: click.echo(summary(result)),
            is_dialect=True,
        )
