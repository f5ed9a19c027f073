"""The server's certificate, from a mounted Secret that is renewed under us."""

import asyncio
import logging
import ssl
from pathlib import Path
from typing import Any, cast

import grpc

from pulsegate.errors import Fatal

log = logging.getLogger(__name__)

LOOK_PERIOD = 2.0


class Certificate:
    def __init__(self, folder: Path) -> None:
        self._files = (folder / "tls.crt", folder / "tls.key")
        self._loaded: list[bytes] = []
        self.context = _server_context()
        try:
            self._load()
        except OSError as error:
            raise Fatal(f"cannot use tls.crt and tls.key in {folder}: {error}") from None

    async def keep_current(self) -> None:
        complaint = ""
        while True:
            await asyncio.sleep(LOOK_PERIOD)
            try:
                if self._load():
                    log.info("loaded a new certificate")
                complaint = ""
            except OSError as error:
                if complaint != str(error):
                    log.warning("keeping the old certificate, as the new is unusable: %s", error)
                complaint = str(error)

    def for_grpc(self) -> grpc.ServerCredentials:
        served = self._loaded

        def configuration() -> grpc.ServerCertificateConfiguration:
            return grpc.ssl_server_certificate_configuration([(served[1], served[0])])

        def if_renewed() -> grpc.ServerCertificateConfiguration | None:
            nonlocal served
            if served is self._loaded:
                return None
            served = self._loaded
            return configuration()

        # None means no change, which its type stubs do not know.
        return grpc.dynamic_ssl_server_credentials(configuration(), cast(Any, if_renewed))

    def _load(self) -> bool:
        contents = [file.read_bytes() for file in self._files]
        if contents == self._loaded:
            return False
        # A load that fails leaves its context half changed, so it is tried on another first.
        for context in (_server_context(), self.context):
            context.load_cert_chain(*self._files, password="")
        self._loaded = contents
        return True


def _server_context() -> ssl.SSLContext:
    return ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
