"""The `vsrl` command. Each subcommand imports what it needs, so that `--help` does not wait for JAX."""

import atexit
import contextlib
import errno
import gc
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from vsrl_jax.report.page import Summary

app = typer.Typer(
    help="Value-equivalent Sampling for Reinforcement Learning, against PSRL. A SPEC is name or name:key=value,...",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Specs = list[str] | None
RootSeed = Annotated[int, Option(help="Every draw derives from it.")]
AGENTS = ("vsrl:anytime=true", "psrl", "water_filling", "budget_ucb:anytime=true")
DEMO = ["random"], ["vsrl", "psrl", "budget_ucb", "tempered_psrl"]


def fail(message: str, code: int) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(code)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turns what the user can fix into one message with no traceback."""
    from vsrl_jax.core.errors import InputError, JobsFailed

    sys.path.append(str(Path.cwd()))  # so that module:Class finds a file in the working folder
    try:
        yield
    except InputError as error:
        fail(str(error), 2)
    except JobsFailed as error:
        fail(str(error), 1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = ". Finished blocks are kept: free some space and run the same command again" if full else ""
        fail(f"{error}{advice}", 1)
    except KeyboardInterrupt:
        fail("interrupted. Finished blocks are kept, and the same command resumes", 130)


@app.command()
def curve(
    out: Annotated[Path, Option(help="The folder for curve.png, .pdf and .csv.")],
    env: Annotated[str, Option(metavar="SPEC")] = "riverswim",
    prior: Annotated[str | None, Option(metavar="SPEC")] = None,
    distortion: Annotated[str, Option(metavar="SPEC")] = "q_star",
    codebook: Annotated[str, Option(metavar="SPEC")] = "shrunk",
    samples: Annotated[list[int] | None, Option(help="May repeat. Default: 16, 64 and 256.")] = None,
    episodes: Annotated[int, Option(help="Episodes of PSRL before measuring; 0 is the prior.")] = 0,
    root_seed: RootSeed = 0,
) -> None:
    """Draw R(D) over whole models and by water-filling, to see a threshold's scale and whether samples suffice."""
    with plain_errors():
        from vsrl_jax.report.curves import write_curve

        counts = sorted(set(samples or (16, 64, 256)))
        written = write_curve(out, env, prior, distortion, codebook, counts, episodes, root_seed)
        for note in written.notes:
            typer.echo(f"note: {note}", err=True)
        typer.echo(f"Figure: {written.figure}")


@app.command("list")
def list_components(
    topic: Annotated[str | None, Argument(help="A kind, such as agents, or a name, such as vsrl.")] = None,
) -> None:
    """Name every agent, environment, prior and probe, or show the options and defaults of some."""
    with plain_errors():
        from vsrl_jax.report.listing import listing

        typer.echo(listing(topic))


def _print_summary(summary: "Summary") -> None:
    from rich.console import Console

    from vsrl_jax.report import grids

    console = Console()
    console.width = console.width if console.is_terminal else 140
    console.print(summary.definitions, end="\n\n", markup=False, highlight=False)
    for grid in summary.grids:
        console.print(grids.for_terminal(grid))
    if summary.advice:
        typer.echo(summary.advice)
    for caveat in summary.caveats:
        typer.echo(f"warning: {caveat}", err=True)
    typer.echo(f"\n{summary.verdict}")


def print_report(
    source: Path,
    out: Path | None = None,
    baseline: str | None = None,
    width: float | None = None,
    math: bool = False,
    *,
    keep: bool = False,
) -> None:
    """Prints the table, and writes the report. With `keep`, a page that is newer than its results stays."""
    from vsrl_jax.report import writing

    report = writing.build(source, out, writing.Options(baseline, width, math, keep), _print_summary)
    for caveat in report.undrawn:
        typer.echo(f"warning: {caveat}", err=True)
    typer.echo(f"Figure: {report.figure}\nReport: {report.page}")


@app.command()
def report(
    folder: Annotated[Path, Argument(help="An output folder, even of a sweep in progress, or a results file.")],
    out: Annotated[Path | None, Option(help="Where to write. Default: beside the results.")] = None,
    baseline: Annotated[
        str | None,
        Option(metavar="LABEL", help="An agent or configuration to compare with. Default: PSRL, or else boot_dqn."),
    ] = None,
    width: Annotated[
        float | None, Option(metavar="INCHES", help="The figures' printed width, such as 3.25 for one column.")
    ] = None,
    math: Annotated[bool, Option("--math", help="Read what lies between dollar signs in labels as TeX.")] = False,
) -> None:
    """Write report.html, with each figure as PNG, PDF and CSV and the table as Markdown and LaTeX."""
    with plain_errors():
        print_report(folder, out, baseline, width, math)


def _is_bare(context: typer.Context) -> bool:
    """Whether the command says nothing of what to run."""
    sources = (context.get_parameter_source(name) for name in context.params if name != "out")
    return all(source is not None and source.name == "DEFAULT" for source in sources)


@app.command(
    epilog="A SPEC is name or name:key=value,key=value, and `vsrl list` shows the names. For example:\n\n\b\n"
    "vsrl run --env riverswim:states=8 --agent psrl --agent vsrl:threshold=1"
)
def run(
    context: typer.Context,
    env: Annotated[Specs, Option(metavar="SPEC", help="May repeat. Default: riverswim.")] = None,
    agent: Annotated[Specs, Option(metavar="SPEC", help=f"May repeat. Default: {', '.join(AGENTS)}.")] = None,
    prior: Annotated[Specs, Option(metavar="SPEC", help="Default: beta if rewards are bounded, else gaussian.")] = None,
    seeds: int = 256,
    episodes: int = 200,
    root_seed: RootSeed = 0,
    record_every: Annotated[int, Option(help="Episodes to a stored record.")] = 1,
    probe: Annotated[Specs, Option(metavar="SPEC", help="More to record: see `vsrl list probes`.")] = None,
    out: Annotated[Path | None, Option(help="Default: a folder under runs/, named after the settings.")] = None,
    keep_states: Annotated[bool, Option(help="Keep each agent's final state, so that episodes can be added.")] = True,
) -> None:
    """Compare agents over many seeds. With no option but --out, the demo: VSRL and its rivals on random MDPs."""
    with plain_errors():
        from vsrl_jax.experiments import runner
        from vsrl_jax.experiments.describing.experiment import Experiment
        from vsrl_jax.experiments.storage.folder import Folder
        from vsrl_jax.experiments.storage.manifest import launch_key

        if _is_bare(context):
            env, agent = DEMO
        specs = (env or ["riverswim"], agent or AGENTS, prior or (None,))
        launch = runner.Launch(Experiment(*specs, seeds, episodes, root_seed, record_every, probe or (), keep_states))
        name = str(launch.manifest["configs"][0]["options"]["env.name"]).rpartition(":")[2]
        out = out or Path("runs") / f"{name}-{launch_key(launch.manifest)[:8]}"
        runner.Runner(Folder(out)).finish(launch)
        print_report(out, keep=True)


@app.command()
def sweep(
    file: Annotated[Path, Argument(help="A TOML file; a list in it makes an axis.")],
    out: Annotated[Path | None, Option(help="The output folder. Default: runs/ and the file's name.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print configurations, calls, memory and disk.")] = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run only the I-th of N parts, from 1.")] = None,
    slurm: Annotated[bool, Option("--slurm", help="Submit a Slurm job array and wait for it.")] = False,
    jobs: Annotated[int | None, Option(help="Slurm: the most jobs to submit. Default: 8.")] = None,
    partition: Annotated[str | None, Option(help="Slurm: the partition.")] = None,
    time: Annotated[int | None, Option(help="Slurm: minutes for each job. Default: 60.")] = None,
    gpus: Annotated[int | None, Option(help="GPUs for each Slurm job, or to plan a dry run for.")] = None,
    cpus: Annotated[int | None, Option(help="Slurm: cores for each job. Default: 2.")] = None,
    memory: Annotated[int | None, Option(help="Slurm: GB for each job.")] = None,
    account: Annotated[str | None, Option(help="Slurm: the account to charge.")] = None,
    qos: Annotated[str | None, Option(help="Slurm: the quality of service.")] = None,
    gpu_type: Annotated[str | None, Option(help="Slurm: the kind of GPU, such as a100.")] = None,
) -> None:
    """Run a grid of configurations. The same command resumes it, or adds seeds, episodes or configurations."""
    with plain_errors():
        from vsrl_jax.experiments import runner
        from vsrl_jax.experiments.running.slurm import Slurm

        given = {"jobs": jobs, "partition": partition, "minutes": time, "gpus": gpus, "cpus": cpus, "memory_gb": memory}
        given |= {"account": account, "qos": qos, "gpu_type": gpu_type}
        given = {name: value for name, value in given.items() if value is not None}
        if given.keys() - ({"gpus"} if dry_run else set()) and not slurm:
            flags = "--jobs, --partition, --time, --gpus, --cpus, --memory, --account, --qos and --gpu-type"
            fail(f"{flags} need --slurm", 2)
        cluster = Slurm(**given) if slurm else None  # type: ignore[arg-type]
        out = out or Path("runs") / file.stem
        if dry_run:
            typer.echo(runner.dry_run(file, out, shard, cluster, gpus or 0))
            return
        outcome = runner.run_sweep(file, out, shard, cluster, progress=True)
        if isinstance(outcome, str) and outcome == "tuning":
            advice = "Once all are, launch every shard again for the sweep."
            typer.echo(f"Shard {shard} of the tuning is finished. {advice}")
        elif shard is None:
            print_report(out, keep=True)
        else:
            typer.echo(f"Shard {shard} is finished. `vsrl report` on {out} shows all that is done so far.")


@app.command()
def merge(
    folders: Annotated[list[Path], Argument(help="Two or more output folders or results files.")],
    out: Annotated[Path, Option(help="A new folder for the merged results.")],
) -> None:
    """Join runs that have further configurations on the same seeds, or further seeds under another root seed."""
    with plain_errors():
        from vsrl_jax.experiments.storage.merging import merged

        merged(folders, out)
        print_report(out)


@app.command()
def check(
    seconds: Annotated[float, Option(min=0, help="About how long to time each agent on each kind of device.")] = 3,
) -> None:
    """Name the devices, compare a GPU's results with the CPU's, and time both. Start here on a new machine."""
    with plain_errors():
        from vsrl_jax.experiments.checking import check_machine

        if not check_machine(typer.echo, seconds):
            fail("some checks failed, so do not trust results from this machine", 1)


def main() -> None:
    """The entry point."""
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGUSR1", "SIGUSR2"):  # what schedulers send before they kill a job
            signal.signal(number, signal.default_int_handler)  # as on Ctrl-C, a run stores its states and stops
    gc.set_threshold(200_000)  # importing and tracing make many objects, and searching them took a tenth of the time
    atexit.register(gc.freeze)  # or Python would search all of JAX's objects for garbage as it exits
    app(prog_name="vsrl")
