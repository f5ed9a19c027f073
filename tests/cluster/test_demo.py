import re
import signal
import sys
from pathlib import Path

import aiohttp
import psutil

from sandbox.process import Process, until


async def test_the_demo_plays_its_story_and_cleans_up(tmp_path, supervise):
    demo = supervise(Process([sys.executable, "-m", "sandbox.demo"], tmp_path / "out"))
    try:
        await until(lambda: demo.check_running() or "heals" in demo.log, timeout=400)
        async with aiohttp.request("GET", re.search(r"dashboard is at (\S+)", demo.log)[1]) as page:
            assert "orders" in await page.text()
        started = psutil.Process(demo.popen.pid).children(recursive=True)
    finally:
        status = demo.stop(signal.SIGINT)

    assert status == 0
    crash, partition = demo.log.split("A partition")
    assert re.search(r"orders-1 .* Evicted +False", crash)
    assert re.search(r"orders-8 .* Preserved +True", partition)
    assert "SelfPreservation" in partition
    assert "False" not in partition
    assert not psutil.wait_procs(started, timeout=10)[1]
    assert not Path(re.search(r"KUBECONFIG=(\S+)", demo.log)[1]).parent.exists()
