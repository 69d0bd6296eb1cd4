# From the root of the repository: docker build --file deploy/Dockerfile --tag perdure .
FROM python:3.15-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml requirements-dev.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/perdure \
    && /opt/perdure/bin/pip install --no-cache-dir --constraint requirements-dev.txt '.[redis]'

FROM python:3.15-slim-trixie
# For backups and restores. It must be no older than the server, which compose.yaml has at 17.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-client-17 \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group perdure \
    && install --directory --owner perdure --group perdure --mode 0700 /data
COPY --from=build /opt/perdure /opt/perdure
# This address is beyond loopback, so the server will not start until the database has a token.
ENV PATH=/opt/perdure/bin:$PATH PERDURE_HOST=0.0.0.0 PERDURE_DB=/data/perdure.db
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 7233
ENTRYPOINT ["perdure"]
CMD ["serve"]
