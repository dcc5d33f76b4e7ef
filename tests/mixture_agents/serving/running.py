"""A whole service on loopback, in a thread of the tests' own process; and a caller of any."""

import asyncio
import contextlib
import json
import shutil
import threading
import time
import urllib.error
import urllib.request
from concurrent import futures

from aiohttp import web

import mixture_agents
from mixture_agents.serving import logs, starting
from mixture_agents.serving.hosting import Hosting
from mixture_agents.serving.routes import Routes
from mixture_agents.serving.settings import ServiceSettings
from multi_component.harness.run_directory import RunDirectory

ARMS = ["hat", "cap"]
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Caller:
    """`status_code` and `headers` are those of the last answer."""

    status_code = headers = token = None

    def call(self, path, **body):
        return self.send("POST" if body else "GET", path, body or None)

    def send(self, method, path, body=None, headers=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = ({"Authorization": f"Bearer {self.token}"} if self.token else {}) | (
            headers or {}
        )
        try:
            response = _OPENER.open(
                urllib.request.Request(self.url + path, data, headers, method=method)
            )
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            self.status_code, self.headers = response.status, response.headers
            is_json = response.headers.get_content_type() == "application/json"
            return json.load(response) if is_json else response.read().decode()

    def must(self, method, path, **body):
        answer = self.send(method, path, None if method in ("GET", "DELETE") else body)
        assert self.status_code == 200, answer
        return answer

    def decide(self, contexts, at="/v1"):
        return self.must("POST", f"{at}/decide", contexts=contexts)["decisions"]

    def reward(self, rewards, at="/v1", **event):
        """Takes the rewards by id, and returns the answers."""
        given = [{"decision_id": name, "reward": own, **event} for name, own in rewards.items()]
        return self.must("POST", f"{at}/reward", rewards=given)["rewards"]

    def teach(self, contexts, paying, at="/v1"):
        """The rewards by id. `paying` gives the arm that pays in a context."""
        pairs = zip(contexts, self.decide(contexts, at), strict=True)
        rewards = {own["decision_id"]: own["action"] == paying(context) for context, own in pairs}
        assert not any(answer["repeat"] for answer in self.reward(rewards, at))
        return rewards

    def visits(self, count, at="/v1"):
        """The arm named as the `need` pays."""
        return self.teach([{"need": n} for n in ARMS * (count // 2)], lambda c: c["need"], at)

    def wait_for(self, condition, at="/v1"):
        deadline = time.monotonic() + 200
        while not condition(status := self.call(f"{at}/status")):
            assert time.monotonic() < deadline, status
            time.sleep(0.02)
        return status

    def wait_until_learnt(self, at="/v1"):
        return self.wait_for(lambda status: not status["backlog"], at)


class Running(Caller):
    """Use it in `with`, whose end stops it as SIGTERM does, but writes no report.

    With PostgreSQL, that end also writes the database's bandit to any `root`, for tests to read.
    """

    database = None

    def __init__(self, root, arms=ARMS, **flags):
        self.settings = ServiceSettings(root, arms=arms, **{"database": self.database} | flags)

    def __enter__(self):
        self._started, self._ended, self.said = futures.Future(), futures.Future(), []
        threading.Thread(target=self._run, daemon=True).start()
        self.url = next(futures.as_completed([self._started, self._ended])).result()
        return self

    def __exit__(self, *_):
        self._stop()
        self._ended.result(200)
        if self.settings.root_dir:
            self._write_run()

    def saved(self):
        """The bandit as its checkpoint has it."""
        self._write_run()
        return mixture_agents.load(self.settings.root_dir)

    def logged(self, path):
        home = starting.home_of(self.settings)
        with contextlib.closing(home), home.reading(self.settings) as store:
            logs.write(store, path)
        return list(map(json.loads, path.read_text().splitlines()))

    def _write_run(self):
        if self.settings.database:
            shutil.rmtree(self.settings.root_dir, ignore_errors=True)
            with contextlib.closing(starting.home_of(self.settings)) as home:
                home.write_run(RunDirectory(self.settings.root_dir), is_whole=False)

    def _run(self):
        try:
            self._ended.set_result(asyncio.run(self._serve()))
        except Exception as error:
            self._ended.set_exception(error)

    async def _serve(self):
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        self._stop = lambda: loop.call_soon_threadsafe(stopping.set)
        with contextlib.ExitStack() as stack:
            home = stack.enter_context(contextlib.closing(starting.home_of(self.settings)))
            home.prepare(self.said.append)
            self.hosting = stack.enter_context(contextlib.closing(Hosting(self.settings, home)))
            await self.hosting.start()
            runner = web.AppRunner(Routes(self.settings, self.hosting).application())
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self._started.set_result(f"http://127.0.0.1:{runner.addresses[0][1]}")
            await stopping.wait()
            await runner.cleanup()
            await self.hosting.stop()


def summary_of(run):
    return json.loads((run / "summary.json").read_text())


def learnt_of(run):
    """How many rows the saved run has learnt, and the sum of their rewards."""
    summary = summary_of(run)
    rows = summary["environment_steps"]
    return rows, round(rows * summary.get("mean_reward", 0), 6)
