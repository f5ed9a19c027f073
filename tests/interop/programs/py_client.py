"""A py-eureka-client application that shows what it has discovered. Arguments: URL, id, port."""

import sys

from aiohttp import web
from py_eureka_client.eureka_client import EurekaClient


async def application(url, instance_id, port):
    eureka = EurekaClient(
        eureka_server=url,
        app_name="caller",
        instance_id=instance_id,
        # Without both of these it would look them up.
        instance_host="127.0.0.1",
        instance_ip="127.0.0.1",
        instance_port=port,
        renewal_interval_in_secs=1,
        duration_in_secs=5,
        metadata={"team": "blue"},
    )

    async def show(request):
        app = eureka.applications.get_application(request.match_info["service"].upper())
        found = {
            each.instanceId: {
                "host": each.hostName,
                "port": each.port.port,
                "metadata": each.metadata,
            }
            for each in app.up_instances
        }
        return web.json_response(found)

    await eureka.start()
    app = web.Application()
    app.router.add_get("/instances/{service}", show)
    app.on_cleanup.append(lambda _: eureka.stop())
    return app


if __name__ == "__main__":
    url, instance_id, port = sys.argv[1:]
    web.run_app(application(url, instance_id, int(port)), host="127.0.0.1", port=int(port))
