import os
from dataclasses import replace
from typing import Any

import click

from storbench.base.errors import Refused
from storbench.base.outputs import protect
from storbench.cli.running import RunFlags, run_and_report, run_flags
from storbench.dialects.mc import screen, screen_environment, summary, to_work
from storbench.s3.aliases import Aliases


class _Screened(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        screen(args)
        return super().parse_args(ctx, args)


# As in any Go program, a long flag may have one dash.
@click.command(cls=_Screened, no_args_is_help=True)
@click.argument("words", nargs=-1, metavar="cp SOURCE... TARGET")
@click.option("--recursive", "-recursive", "-r", is_flag=True, help="Copy directories.")
@click.option("--config-dir", "-config-dir", "-C", metavar="DIR", help="Default: ~/.mc.")
@click.option("-q", "-quiet", "is_quiet", is_flag=True, envvar="MC_QUIET", help="As --quiet.")
@click.option("--max-workers", "-max-workers", metavar="N", default=0, help="Requests in flight.")
@click.option("--disable-multipart", "-disable-multipart", is_flag=True, help="Put files whole.")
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
    screen_environment()
    if flags.cluster:
        raise Refused("--cluster does not apply to a copy, whose files are here; leave it out")
    if no_color:
        os.environ["NO_COLOR"] = "1"
    options: dict[str, Any] = {"recursive": recursive, "accept": accept}
    if max_workers:
        options["concurrency"] = max_workers
    if config_dir:
        protect(os.path.expanduser(os.path.join(config_dir, "config.json")), "mc's configuration")
    with Aliases(config_dir) as aliases:
        work = to_work(words[1:], aliases, disable_multipart, **options)
        return run_and_report(
            work,
            replace(flags, quiet=flags.quiet or is_quiet),
            lambda result: click.echo(summary(result)),
            is_dialect=True,
        )
