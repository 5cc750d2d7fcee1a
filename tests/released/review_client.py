"""Runs `mce-monai review` as a user does, and talks to it as its page does."""

import http.client
import json
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from urllib.parse import quote, urlsplit

COMMAND = [sys.executable, "-P", "-m", "mce_monai"]


class ReviewClient:
    def __init__(self, address):
        self.url = urlsplit(address)

    def request(self, path, body=None, expect=200):
        with closing(http.client.HTTPConnection(self.url.netloc, timeout=120)) as connection:
            method, payload = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, f"{quote(path)}?{self.url.query}", payload, {"Content-Type": "application/json"})
            response = connection.getresponse()
            content = response.read()
        assert response.status == expect, content
        return json.loads(content) if "json" in response.getheader("Content-Type") else content

    def screen(self, name):
        return self.request(f"/cases/{name}")

    def edit(self, name, kind, expect=200, **action):
        body = {"revision": self.screen(name)["revision"], "action": {"kind": kind, **action}}
        return self.request(f"/cases/{name}/edits", body, expect)

    def trace_narrower(self, name, frame):
        """Trace a frame a tenth narrower than it is shown, and give the traced points."""
        shown = self.screen(name)["viewer"]["contours"][str(frame)]["points"]
        middle = sum(x for x, _ in shown) / len(shown)
        points = [[round(middle + 0.9 * (x - middle), 2), y] for x, y in shown]
        self.edit(name, "trace", frame=frame, points=points)
        return points

    def judge(self, name, state, comment=""):
        screen = self.screen(name)
        body = {"revision": screen["revision"], "stamp": screen["stamp"], "state": state, "comment": comment}
        return self.request(f"/cases/{name}/verdict", body)


@contextmanager
def reviewing(folder, reader, *options):
    """Give a client of a new server. On leaving, Ctrl+C stops the server, which first writes all that waits."""
    command = [*COMMAND, "review", folder.name, "--reader", reader, "--no-browser", *options]
    with subprocess.Popen(command, cwd=folder.parent, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:"), address
            yield ReviewClient(address)
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate(timeout=120)
