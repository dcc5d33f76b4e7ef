"""Three servers behind nginx on loopback, for the benchmarks of PostgreSQL."""

import asyncio
import contextlib
import json
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from tests.mixture_agents.serving.cluster import free_port

SERVE = [sys.executable, "-m", "mixture_agents.bin.serve"]
BARE = [sys.executable, "-m", "benchmarks.fleet"]
_NGINX = """daemon off; master_process off; pid nginx.pid; events {{ worker_connections 1000; }}
http {{
  access_log off; keepalive_requests 100000000; client_max_body_size 2m;
  {paths}
  upstream servers {{ {servers} keepalive 256; keepalive_requests 100000000; }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://servers; proxy_http_version 1.1; proxy_read_timeout 5s;
      proxy_set_header Connection ""; proxy_set_header Host localhost;
    }}
  }}
}}"""
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Fleet:
    """Use it in `with`. Callers use `port`, which is nginx's."""

    def __init__(self, folder, command, servers=3):
        self.folder, self.command, self.port = Path(folder), command, free_port()
        self.ports, self.servers = [free_port() for _ in range(servers)], {}

    def __enter__(self):
        self.folder.mkdir()
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        paths = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
        servers = " ".join(f"server 127.0.0.1:{port} fail_timeout=3s;" for port in self.ports)
        config = self.folder / "nginx.conf"
        config.write_text(_NGINX.format(paths=paths, servers=servers, port=self.port))
        self.nginx = subprocess.Popen(["nginx", "-p", self.folder, "-c", config, "-e", "log"])
        for port in self.ports:
            self.start(port)
        while None in map(self.status, self.ports):
            time.sleep(0.1)
        return self

    def __exit__(self, *_):
        for process in (self.nginx, *self.servers.values()):
            process.kill()
            process.wait()

    def start(self, port):
        with (self.folder / f"{port}.log").open("a") as log:
            command = [*self.command, f"--port={port}"]
            self.servers[port] = subprocess.Popen(command, stdout=log, stderr=log)

    @staticmethod
    def status(port):
        """None if that server does not answer."""
        with contextlib.suppress(OSError):
            return json.load(_OPENER.open(f"http://127.0.0.1:{port}/v1/status", timeout=5))
        return None


async def bare_server(url, port):
    """The same HTTP library and driver, with one committed write for each request, and no model."""
    import psycopg
    from aiohttp import web

    from mixture_agents.bandits.acting.ids import DecisionIds

    ids, pool = DecisionIds(), asyncio.Queue()
    fixed = {"action": "offer_0", "propensity": 1, "mixture_agent_id": 0, "policy_version": "v0"}
    for _ in range(8):
        pool.put_nowait(await psycopg.AsyncConnection.connect(url, autocommit=True))

    async def write(query, *values):
        connection = await pool.get()
        await connection.execute(query, values)
        pool.put_nowait(connection)

    async def decide(request):
        context, decision = (await request.json())["context"], fixed | {"decision_id": ids.one()}
        record = json.dumps(context | decision)
        await write("INSERT INTO bare VALUES (%s, %s)", decision["decision_id"], record)
        return web.json_response(decision)

    async def reward(request):
        given = await request.json()
        query = "UPDATE bare SET reward = %s WHERE id = %s"
        await write(query, given["reward"], given["decision_id"])
        return web.json_response(given | {"repeat": False})

    async def status(_):
        return web.json_response({})

    application = web.Application()
    application.add_routes([web.post("/v1/decide", decide), web.post("/v1/reward", reward)])
    application.add_routes([web.get("/v1/status", status)])
    await (runner := web.AppRunner(application, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(bare_server(sys.argv[1], int(sys.argv[2].partition("=")[2])))
