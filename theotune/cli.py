"""The `theotune` command. Each command imports what it needs, so that the quick ones stay quick."""

import atexit
import gc
import json
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import islice
from typing import IO, TYPE_CHECKING, Any

import click

from theotune import display

if TYPE_CHECKING:
    from theotune.client import Client, Submission

_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_id_argument = click.argument("id")


def _submission_options(command: Callable[..., None]) -> Callable[..., None]:
    fresh = click.option("--fresh", is_flag=True, help="Train every trial afresh, reusing none.")
    return click.argument("spec")(fresh(_json_option(command)))


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="theotune")
def cli() -> None:
    """Tune optimizers fairly, and learn whether the gap between them is real.

    Start with `theotune run digits`.
    """


@cli.command()
@_submission_options
def run(spec: str, fresh: bool, as_json: bool) -> None:
    """Run a spec or a preset, and print its leaderboard."""
    from theotune.session import see_through

    see_through(_submission(spec, fresh), lambda board: _print(board, as_json, display.leaderboard))


@cli.command()
@_submission_options
def submit(spec: str, fresh: bool, as_json: bool) -> None:
    """Queue a spec or a preset, and print its id."""
    submission = _submission(spec, fresh)
    with _client() as client:
        _print(client.queue(submission), as_json, lambda experiment: experiment["id"])
    if not _served():
        display.say("No service is running. It starts with the next `theotune serve`.")


@cli.command()
@click.argument("spec")
@_json_option
def check(spec: str, as_json: bool) -> None:
    """Check a spec and print what it would cost. Starts nothing."""
    from theotune import specs
    from theotune_spaces.plan import plan

    resolved, _ = specs.load(spec)
    _print(
        {"spec": resolved.model_dump(mode="json"), "plan": plan(resolved).model_dump()}, as_json, display.plan
    )


@cli.command()
@click.argument("name", required=False)
def presets(name: str | None) -> None:
    """List the presets, or print one to start a spec from."""
    from theotune_spaces.presets import preset_names, preset_summary, preset_text

    if name:
        choice = click.Choice(preset_names(), case_sensitive=False)
        click.echo(preset_text(choice.convert(name, None, None)), nl=False)
    else:
        _echo_table(["Preset", "What it runs"], [[name, preset_summary(name)] for name in preset_names()])


@cli.command()
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 8765 if it is free.")
@click.option("--host", default="127.0.0.1", show_default=True)
def serve(port: int | None, host: str) -> None:
    """Run the service, with Ray and MLflow, until Ctrl-C."""
    import logging
    from contextlib import suppress

    from theotune import address, stack

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("theotune").setLevel(logging.INFO)
    with address.sole_service() as ours:
        if not ours:
            busy = (other := address.local_service()) and other.experiment
            holder = f"A command that trains experiment {busy}" if busy else "A service"
            raise click.ClickException(f"{holder} already runs on this THEOTUNE_HOME.")
        with stack.started(host, port, lasting=True) as trainer, suppress(KeyboardInterrupt):
            client = trainer.client
            display.say(f"Serving on {client.url}")
            # Only on a terminal: a log file is no place for a token.
            link = (
                client.login_link() if sys.stderr.isatty() else "the link that `theotune token --link` prints"
            )
            display.say(f"Open {link}")
            while True:
                signal.pause()


@cli.command("list")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True)
@_json_option
def list_experiments(limit: int, as_json: bool) -> None:
    """List experiments, newest first."""
    with _client() as client:
        found = list(islice(client.experiments(), limit))
    if as_json:
        _print(found, as_json)
    else:
        rows = [
            [e["id"], e["state"], display.moment(e["created_at"]), e["name"], display.status(e)]
            for e in found
        ]
        _echo_table(["Id", "State", "Submitted", "Name", "Progress"], rows)


@cli.command()
@_id_argument
@_json_option
def show(id: str, as_json: bool) -> None:
    """Show an experiment's state, and its error if it failed."""
    with _client() as client:
        _print(client.experiment(id), as_json, display.summary)


@cli.command()
@_id_argument
@_json_option
def watch(id: str, as_json: bool) -> None:
    """Follow an experiment to its end, and print its leaderboard."""
    from theotune.client import AT_REST, ServiceError, unfinished
    from theotune.session import see_through

    with _client() as client:
        if (experiment := client.experiment(id))["state"] == "succeeded":
            return _print(client.leaderboard(id), as_json, display.leaderboard)
    if experiment["state"] in AT_REST:
        raise ServiceError(unfinished(experiment), 409)
    return see_through(id, lambda board: _print(board, as_json, display.leaderboard))


@cli.command()
@_id_argument
def logs(id: str) -> None:
    """Print an experiment's log."""
    with _client() as client:
        click.echo(display.inert(client.logs(id)), nl=False)


@cli.command()
@_id_argument
def pause(id: str) -> None:
    """Free an experiment's resources, keeping its work."""
    with _client() as client:
        click.echo(client.pause(id)["state"])


@cli.command()
@_id_argument
@click.pass_context
def resume(context: click.Context, id: str) -> None:
    """Continue an experiment, and retry its failed trials. With no service running, run it here."""
    from theotune import handover

    changes = handover.changes(id)
    with _client() as client:
        state = client.resume(id)["state"]
    if not handover.changes(id):  # else it is running, and stays as it is
        display.say_environment_changes(changes)
    if _served():
        click.echo(state)
    else:
        context.invoke(watch, id=id)


@cli.command()
@_id_argument
def cancel(id: str) -> None:
    """Stop an experiment for good. Its finished trials stay."""
    with _client() as client:
        click.echo(client.cancel(id)["state"])


@cli.command()
@_id_argument
def delete(id: str) -> None:
    """Delete an experiment with its trials, models and MLflow runs."""
    with _client() as client:
        client.delete(id)


@cli.command()
@_id_argument
@_json_option
def leaderboard(id: str, as_json: bool) -> None:
    """Print an experiment's leaderboard."""
    with _client() as client:
        _print(client.leaderboard(id), as_json, display.leaderboard)


@cli.command()
@_id_argument
@click.option(
    "--format", "-f", type=click.Choice(["csv", "markdown", "latex", "html"]), help="Default: by -o, or csv."
)
@click.option(
    "--table", type=click.Choice(["leaderboard", "trials"]), default="leaderboard", show_default=True
)
@click.option(
    "--output", "-o", type=click.File("wb", lazy=True), default="-", help="Default: standard output."
)
def export(id: str, format: str | None, table: Any, output: IO[bytes]) -> None:
    """Export a table, or the whole report as one HTML file."""
    by_suffix = {"md": "markdown", "tex": "latex", "html": "html"}
    format = format or by_suffix.get(str(getattr(output, "name", "")).rpartition(".")[2], "csv")
    with _client() as client:
        text = client.export(id, format, table)
    output.write(text.encode())


@cli.command()
@click.argument("trial_id")
@click.option("--output", "-o", type=click.Path(dir_okay=False, writable=True), help="Default: TRIAL_ID.pt")
def model(trial_id: str, output: str | None) -> None:
    """Download the best model of a confirmation trial."""
    with _client() as client:
        click.echo(client.download_model(trial_id, output or f"{trial_id}.pt"))


@cli.group(invoke_without_command=True)
@click.option("--link", is_flag=True, help="Print a link that logs a browser in.")
@click.pass_context
def token(context: click.Context, link: bool) -> None:
    """Print your token, or manage other people's."""
    from theotune.client import Client

    if context.invoked_subcommand is None and link:
        click.echo(Client().login_link())
    elif context.invoked_subcommand is None:
        with _client() as client:
            click.echo(client.required_token())


@token.command("create")
@click.argument("name")
@click.option("--read-only", is_flag=True)
def create_token(name: str, read_only: bool) -> None:
    """Make a token and print it, this once. Whoever may submit can run code on the cluster."""
    with _client() as client:
        click.echo(client.request("POST", "/tokens", name=name, write=not read_only)["token"])


@token.command("list")
def list_tokens() -> None:
    """List the tokens' names and rights."""
    with _client() as client:
        found = client.request("GET", "/tokens")
    rights = [
        [t["name"], "revoked" if t["revoked_at"] else "write" if t["write"] else "read-only"] for t in found
    ]
    _echo_table(["Name", "Rights"], rights)


@token.command("revoke")
@click.argument("name")
def revoke_token(name: str) -> None:
    """Revoke a token, and with it its browser logins."""
    from urllib.parse import quote

    with _client() as client:
        client.request("DELETE", f"/tokens/{quote(name, safe='')}")


def _client() -> AbstractContextManager["Client"]:
    from theotune.stack import reader

    return reader()


def _served() -> bool:
    """Whether a service is running that trains whatever is queued."""
    from theotune import address

    return bool(address.named_url() or ((service := address.local_service()) and service.lasting))


def _submission(source: str, fresh: bool) -> "Submission":
    """Reads the spec and its code now, so that a mistake is refused before anything starts or waits."""
    from theotune.client import Submission

    overrides: dict[str, Any] = {"reuse": False} if fresh else {}
    return Submission.read(source, **overrides)


def _print(result: Any, as_json: bool, as_text: Callable[[Any], str] = str) -> None:
    click.echo(json.dumps(result, indent=2, ensure_ascii=False) if as_json else as_text(result))


def _echo_table(header: list[str], rows: list[list[str]]) -> None:
    click.echo("\n".join(display.table(header, rows)))


def main() -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(ending, signal.default_int_handler)  # wind down as for Ctrl-C
    atexit.register(gc.freeze)  # or Python would search every library for garbage on its way out
    try:
        cli()
    except Exception as error:
        from theotune.client import ServiceError
        from theotune_spaces.problems import SpecError

        if not isinstance(error, ServiceError | SpecError | OSError):
            raise
        display.say(f"Error: {error}")
        sys.exit(1)
