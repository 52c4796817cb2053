"""Starting other processes, and waiting for them."""

import os
import socket
import time

from tests.helpers.paths import ROOT

DASK_ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def environment_with_helpers():
    """The environment for a process whose recipes or scripts import `tests.helpers`."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}


def free_port(port=0):
    """This port, which must be free, or for 0 any free one."""
    with socket.create_server(("127.0.0.1", port)) as probe:
        return probe.getsockname()[1]


def start_scheduler(spawn, *options):
    """Starts a Dask scheduler with the `spawn` fixture, and gives its address."""
    port = free_port()
    spawn("dask", "scheduler", "--port", port, *DASK_ON_LOOPBACK, *options)
    return f"tcp://127.0.0.1:{port}"


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
