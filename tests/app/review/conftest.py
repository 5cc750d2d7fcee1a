import http.client
import json
import shutil
import socket
import threading
from contextlib import ExitStack, contextmanager
from urllib.parse import quote, urlsplit

import pytest
import uvicorn
from phantoms import CINE

from mce_monai.app.review.desk import Desk
from mce_monai.app.review.server import create_app


class Client:
    """Talks to a review server as its page does."""

    def __init__(self, address, desk=None):
        self.address, self.url, self.desk = address, urlsplit(address), desk

    def request(self, path, body=None, query=None, **headers):
        connection = http.client.HTTPConnection(self.url.netloc)
        target = f"{path}?{self.url.query if query is None else query}"
        headers |= {"Content-Type": "application/json"}
        connection.request(
            "GET" if body is None else "POST", target, None if body is None else json.dumps(body), headers
        )
        response = connection.getresponse()
        content = response.read()
        connection.close()
        return response.status, json.loads(content) if "json" in response.getheader("Content-Type") else content

    def screen(self, name):
        return self.request(f"/cases/{quote(name)}")[1]

    def edit(self, name, kind, expect=200, **action):
        body = {"revision": self.screen(name)["revision"], "action": {"kind": kind, **action}}
        status, content = self.request(f"/cases/{quote(name)}/edits", body)
        assert status == expect, content
        return content

    def shrink(self, name, frame, share=0.9):
        points = self.screen(name)["viewer"]["contours"][str(frame)]["points"]
        middle = sum(x for x, _ in points) / len(points)
        return self.edit(name, "trace", frame=frame, points=[[middle + share * (x - middle), y] for x, y in points])

    def judge(self, name, state, expect=200):
        screen = self.screen(name)
        body = {"revision": screen["revision"], "stamp": screen["stamp"], "state": state}
        status, content = self.request(f"/cases/{quote(name)}/verdict", body)
        assert status == expect, content
        return content


@contextmanager
def serving(folder, reader, is_blind):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, desk = listener.getsockname()[1], Desk(folder, reader, is_blind)
        server = uvicorn.Server(uvicorn.Config(create_app(desk, "secret", port), log_config=None, log_level="warning"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield Client(f"http://127.0.0.1:{port}/?token=secret", desk)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda folder, reader="first", blind=False: stack.enter_context(serving(folder, reader, blind))


@pytest.fixture(scope="session")
def client_of():
    return Client


@pytest.fixture(scope="session")
def analysed(tmp_path_factory, cli, flash_clip):
    top = tmp_path_factory.mktemp("analysed")
    (top / "in").mkdir()
    shutil.copy(CINE, top / "in" / "cine.dcm")
    shutil.copy(flash_clip, top / "in" / "flash.dcm")
    assert cli("segment", top / "in" / "cine.dcm", "-o", top / "out", "--spacing-mm", 1) == 0
    assert cli("perfusion", top / "in" / "flash.dcm", "-o", top / "out", "--view", "A4C", "--dynamic-range-db", 50) == 0
    return top


@pytest.fixture
def results(analysed, tmp_path):
    """A copy of two results, `cine` and `flash`, beside the folder `in` of their inputs."""
    return shutil.copytree(analysed, tmp_path / "copy") / "out"
