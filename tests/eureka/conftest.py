import pytest

from sandbox.eureka import Eureka


@pytest.fixture
async def eureka(standalone):
    async with Eureka(f"{standalone.url}/namespaces/shop/eureka") as eureka:
        yield eureka
