# Any image will do that has Python 3.11 to 3.14 with its venv module, and libstdc++ for grpcio.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY operator operator
RUN python3 -m venv /opt/pulsegate \
 && /opt/pulsegate/bin/pip install --no-cache-dir --compile --constraint constraints.txt . \
 && /opt/pulsegate/bin/pip uninstall --yes pip

FROM ${BASE}
COPY --from=build /opt/pulsegate /opt/pulsegate
# Nothing can be cached on a read-only root. pip has compiled the packages, and this import compiles
# what we use of the standard library.
RUN /opt/pulsegate/bin/python -c "import pulsegate.cli, pulsegate.server"
ENV PATH=/opt/pulsegate/bin:$PATH
USER 65532:65532
EXPOSE 8761
ENTRYPOINT ["pulsegate"]
CMD ["serve"]
