# A small cluster: two nodes behind nginx, on PostgreSQL, with Redis for wake-ups.
# docs/deploying.md has the commands that start it.
name: perdure

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  command: [serve, --role, server_http_node, --role, scheduler]
  environment:
    PERDURE_DB: postgresql://perdure@postgres/perdure
    # Apart from the URL, so that it needs no percent-encoding.
    PGPASSWORD: ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD in deploy/.env}
    PERDURE_REDIS: redis://redis
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_started
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request as web; web.urlopen("http://127.0.0.1:7233/api/ready")
    interval: 10s
    timeout: 5s
    start_period: 30s
  networks: [back]
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  stop_grace_period: 20s
  restart: unless-stopped

services:
  node1: *node
  node2: *node

  nginx:
    image: nginx:1.30
    # Only on loopback, as tokens would travel unencrypted. Set up TLS in nginx.conf to go further.
    ports: ["127.0.0.1:7233:7233"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on: [node1, node2]
    networks: [front, back]
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: perdure
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put POSTGRES_PASSWORD in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, as the server that the image runs while it sets up listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, perdure]
      interval: 2s
      retries: 30
    networks: [back]
    stop_grace_period: 60s
    restart: unless-stopped

  redis:
    image: redis:7
    # It carries only wake-ups, so there is nothing to keep.
    command: [redis-server, --save, ""]
    networks: [back]
    restart: unless-stopped

networks:
  front:
  back:
    internal: true

volumes:
  postgres:
