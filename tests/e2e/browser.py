"""Headless Chromium, driven through its debugging pipe. It can reach no network."""

import base64
import json
import os
import select
import shutil

from harness import Child, skip_or_fail, wait_until
from harness.process import PATIENCE

OPTIONS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--remote-debugging-pipe",
]


class Browser:
    def __init__(self, folder):
        if not shutil.which("chromium"):
            skip_or_fail("chromium is not installed")
        commands, self._commands = os.pipe()
        self._replies, replies = os.pipe()
        # Chromium reads commands from descriptor 3 and answers on 4.
        start = [
            "sh",
            "-c",
            f'exec "$@" 3</dev/fd/{commands} 4>/dev/fd/{replies}',
            "sh",
            "chromium",
        ]
        self._child = Child(
            [*start, *OPTIONS, f"--user-data-dir={folder}/profile", "about:blank"],
            folder / "chromium",
            pass_fds=(commands, replies),
        )
        os.close(commands)
        os.close(replies)
        self._buffer, self._calls, self._session, self.events = b"", 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log"):
            self.call(f"{domain}.enable")

    def _receive(self):
        while b"\0" not in self._buffer:
            ready, _, _ = select.select([self._replies], [], [], PATIENCE)
            data = os.read(self._replies, 1 << 20) if ready else b""
            assert data, f"no answer from {self._child.describe()}"
            self._buffer += data
        message, self._buffer = self._buffer.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params, **self._session}
        with open(self._commands, "wb", closefd=False) as pipe:
            pipe.write(json.dumps(message).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._calls:
            self.events.append(reply)
        assert "error" not in reply, reply
        return reply["result"]

    def evaluate(self, script):
        result = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def open(self, url, width=1100, height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.events.clear()
        self.call("Page.navigate", url=url)
        wait_until(lambda: self.evaluate("true") and self.seen("Page.loadEventFired"), url)

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def text(self, selector):
        """As it is rendered: what a closed <details> hides is left out."""
        return self.evaluate(f"document.querySelector({json.dumps(selector)}).innerText")

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def close(self):
        self._child.close()
        os.close(self._commands)
        os.close(self._replies)
