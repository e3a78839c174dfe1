ARG BASE=python:3.14-slim-trixie

FROM ${BASE} AS runtime
# LightGBM needs libgomp1. Redis is for a lone container, which runs its own.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends libgomp1 redis-server \
    && rm -rf /var/lib/apt/lists/*

FROM runtime AS build
RUN python3 -m venv /opt/offerpilot
COPY deploy/requirements.txt /source/
RUN /opt/offerpilot/bin/pip install --no-cache-dir --no-deps --requirement /source/requirements.txt
COPY pyproject.toml README.md /source/
COPY offerpilot /source/offerpilot
COPY examples /source/examples
RUN /opt/offerpilot/bin/pip install --no-cache-dir --no-deps /source

FROM runtime
RUN useradd --uid 10001 --no-create-home --home-dir /tmp offerpilot \
    && install --directory --owner offerpilot --group offerpilot /data
COPY --from=build /opt/offerpilot /opt/offerpilot
ENV PATH=/opt/offerpilot/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
# The port opens once the policy is compiled, which a new container has yet to do.
HEALTHCHECK --interval=10s --timeout=3s --start-period=120s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["offerpilot"]
CMD ["serve", "/model", "--host", "0.0.0.0", "--data-dir", "/data"]
