"""Opens a page of a folder in Chromium, served on loopback, and returns what the page posts."""

import functools
import http.server
import json
import os
import queue
import shutil
import subprocess
import sys
import threading

import pytest

from tests import offline

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
needs_browser = pytest.mark.skipif(not BROWSER, reason="Needs Chromium.")


def posted_by(page):
    command = offline.command(sys.executable, "-m", __name__, page.parent, page.name)
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def _visit(folder, name):
    posts = queue.Queue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            posts.put(self.rfile.read(int(self.headers["Content-Length"])).decode())

    handler = functools.partial(Handler, directory=folder)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    words = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    words += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    words += [f"--user-data-dir={folder}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    address = f"http://127.0.0.1:{server.server_port}/{name}"
    with subprocess.Popen([BROWSER, *words, address], stdout=subprocess.DEVNULL) as browser:
        try:
            print(posts.get(timeout=120))
        finally:
            browser.terminate()


if __name__ == "__main__":
    _visit(*sys.argv[1:])
