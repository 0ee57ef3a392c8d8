"""Lets the commands of many tests share the probe's servers, each of which takes seconds to import its framework.

A server keeps nothing of the revisions that it has forked for. As a script, this is the command line on them.
"""

import atexit
import functools
import json
import os
import socket
import sys
from types import SimpleNamespace

from shapeguard.core.loaders import LOADERS
from shapeguard.revisions.environment import probe_variables
from shapeguard.runner import client
from shapeguard.system.processes import ProcessGroup

_AT_START = dict(os.environ)


def sockets_for(cache):
    """Return the socket of each loader's server, or nothing if a test has changed a variable."""
    changed = {name for name, _ in os.environ.items() ^ _AT_START.items() if not name.startswith("PYTEST_")}
    return {} if changed else {loader: server.control.fileno() for loader, server in _servers(cache).items()}


@functools.cache
def _servers(cache):
    processes, variables = ProcessGroup(), probe_variables()
    atexit.register(processes.close)
    arguments = {loader: [str(cache), LOADERS[loader].framework, loader] for loader in ("netdict", "frontend")}
    return {
        key: client._Server(sys.executable, processes, arguments[key], variables, verbose=False) for key in arguments
    }


def _main():
    from shapeguard.cli import main

    sockets, usual = json.loads(sys.argv.pop(1)), client._Server

    def server(python, processes, arguments, variables, *, verbose):
        if python != sys.executable or arguments[2] not in sockets or verbose:
            return usual(python, processes, arguments, variables, verbose=verbose)
        shared = object.__new__(usual)
        shared.control = socket.socket(fileno=os.dup(sockets[arguments[2]]))
        shared.process, shared.raise_if_ended = SimpleNamespace(poll=lambda: None), lambda: None
        return shared

    client._Server = server
    main()


if __name__ == "__main__":
    _main()
