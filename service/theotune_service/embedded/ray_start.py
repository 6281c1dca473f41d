"""Ray's command line, without what one machine's jobs never use.

That is Ray Serve, the server for Ray Client, and six of the dashboard's nine processes. `ray start` has no
option to leave them out, which is one reason why Ray's minor version is pinned.
"""

import sys
from typing import Any
from unittest.mock import patch

from ray._private.node import Node
from ray._private.services import start_ray_process


def main() -> None:
    sys.modules["ray.serve"] = None  # type: ignore[assignment]  # the command line can do without it
    from ray.scripts.scripts import cli

    with (
        patch("ray._private.services.start_ray_process", _start_lean),
        patch.object(Node, "start_ray_client_server"),
    ):
        cli()


def _start_lean(command: list[str], process_type: str, **options: Any) -> Any:
    only = ["--modules-to-load=JobHead,NodeHead,StateHead"] if process_type == "dashboard" else []
    return start_ray_process([*command, *only], process_type, **options)


if __name__ == "__main__":
    main()
