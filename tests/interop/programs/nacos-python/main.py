"""A nacos-sdk-python application that shows what it has been told of `orders`.

Arguments: server, service, port, user, password. It keeps its files under $HOME.
"""

import logging
import sys

from aiohttp import web
from v2.nacos import (
    ClientConfigBuilder,
    DeregisterInstanceParam,
    NacosNamingService,
    RegisterInstanceParam,
    SubscribeServiceParam,
)
from v2.nacos.utils.net_util import NetUtils

# Or it would look its address up.
NetUtils.get_local_ip = staticmethod(lambda: "127.0.0.1")


async def application(server, service, port, user, password):
    logging.getLogger("naming").addHandler(logging.StreamHandler())
    config = ClientConfigBuilder().server_address(server).username(user).password(password)
    naming = await NacosNamingService.create_naming_service(config.build())
    me = {"service_name": service, "ip": "127.0.0.1", "port": int(port)}
    told = []

    async def listen(instances):
        told[:] = instances

    async def show(_):
        found = {
            each.ip: {"host": each.ip, "port": each.port, "metadata": each.metadata}
            for each in told
        }
        return web.json_response(found)

    async def leave(_):
        return web.json_response(await naming.deregister_instance(DeregisterInstanceParam(**me)))

    assert await naming.register_instance(RegisterInstanceParam(**me, metadata={"team": "blue"}))
    await naming.subscribe(SubscribeServiceParam(service_name="orders", subscribe_callback=listen))
    app = web.Application()
    app.router.add_get("/instances/orders", show)
    app.router.add_get("/leave", leave)
    return app


if __name__ == "__main__":
    web.run_app(application(*sys.argv[1:]), host="127.0.0.1", port=int(sys.argv[3]))
