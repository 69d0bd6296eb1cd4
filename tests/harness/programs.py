"""Redis, nginx and PgBouncer as real processes, each on a free loopback port."""

import os
import shutil
import socket
import tempfile
from pathlib import Path

from tests.harness.machine import free_port, missing
from tests.harness.process import Process

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    client_max_body_size 0; keepalive_requests 1000000000; http2_max_concurrent_streams 4096;
    upstream nodes {{ {servers} keepalive 512; keepalive_requests 1000000000; }}
    server {{
        listen {address} http2;
        location / {{ grpc_pass grpc://nodes; grpc_read_timeout 120s; grpc_buffer_size 16k; }}
        {errors}
    }}
}}
"""
AS_UNAVAILABLE = """
error_page 502 504 = @unavailable;
location @unavailable {
    types { } default_type application/grpc;
    add_header grpc-status 14; return 200 "";
}
"""
PGBOUNCER = """
[databases]
* = host=127.0.0.1 port={target_port} user=perdure
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
"""


class Program(Process):
    name = ""

    def __init__(self):
        places = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
        self._program = shutil.which(self.name, path=places)
        if not self._program:
            missing(f"{self.name} is not installed")
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"

    def __enter__(self):
        self._home = Path(tempfile.mkdtemp(prefix=f"perdure-{self.name}-"))
        super().__init__(self._home / "log", [self._program, *self._arguments()], self._home)
        return super().__enter__()

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._home)

    def _is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def _arguments(self):
        raise NotImplementedError


class Redis(Program):
    name = "redis-server"
    password = "not-for-logs"

    @property
    def url(self):
        return f"redis://:{self.password}@{self.address}"

    def _arguments(self):
        place = ["--bind", "127.0.0.1", "--port", str(self.port)]
        return [*place, "--save", "", "--requirepass", self.password]


class Balancer(Program):
    """Sends each gRPC call to the next node in turn."""

    name = "nginx"

    def __init__(self, addresses, errors=AS_UNAVAILABLE):
        super().__init__()
        self._errors = errors
        self._servers = " ".join(f"server {address} fail_timeout=2s;" for address in addresses)

    def _arguments(self):
        settings = self._home / "nginx.conf"
        parts = {"servers": self._servers, "address": self.address, "errors": self._errors}
        settings.write_text(NGINX.format(**parts))
        return ["-p", str(self._home), "-c", str(settings), "-e", "stderr"]


class Pooler(Program):
    """PgBouncer in transaction mode, with two server connections that take turns."""

    name = "pgbouncer"

    def __init__(self, target_port):
        super().__init__()
        self._target_port = target_port

    def _arguments(self):
        settings = self._home / "pgbouncer.ini"
        settings.write_text(PGBOUNCER.format(target_port=self._target_port, port=self.port))
        as_user = ["-u", "nobody"] if os.geteuid() == 0 else []  # It refuses to run as root.
        return [*as_user, str(settings)]
