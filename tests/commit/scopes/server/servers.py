"""A parameter server and its clients, with no Spark."""

import contextlib
import copy
import dataclasses
import socket

from sparkflow.commit.scopes.server.hosted import Hosted
from sparkflow.commit.scopes.server.service import Server
from sparkflow.commit.scopes.server.settings import Settings
from sparkflow.commit.scopes.server.task import RemoteCopy
from sparkflow.resources.handle import driver_copy_of


class Servers(contextlib.ExitStack):
    def start(self, *resources, **settings):
        server = Server(Settings(**settings))
        self.callback(server.stop)
        for home in map(driver_copy_of, resources):
            server.host(home.spec.id, Hosted(home))
        return server

    def task(self, resource, server, kind=RemoteCopy, **changes):
        """The handle as a task gets it. `changes` alter the address."""
        handle = copy.copy(resource)
        address = dataclasses.replace(server.address, **changes)
        handle._access = kind(driver_copy_of(resource).spec, address)
        self.callback(handle._access.close)
        return handle

    def remote(self, resource, kind=RemoteCopy, **settings):
        return self.task(resource, self.start(resource, **settings), kind)


def finish(handle):
    handle._access.finish(0)


def is_listening(address):
    """Whether a server that the test started still takes connections."""
    assert address.host in ("127.0.0.1", "localhost")
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", address.port)) == 0
