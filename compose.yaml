# Two identical servers and their database. docs/bandits/postgres.md says how to use it.
x-server: &server
  build: .
  command:
    - --store=postgresql://mixture@database/mixture
    - --arms=${ARMS:?Set ARMS, as in coat,shirt}
  environment:
    PGPASSWORD: ${PGPASSWORD:?Set PGPASSWORD to a password of your choice}
    MIXTURE_SERVE_TOKEN: ${MIXTURE_SERVE_TOKEN:?Set MIXTURE_SERVE_TOKEN for callers}
    MIXTURE_SERVE_ADMIN_TOKEN: ${MIXTURE_SERVE_ADMIN_TOKEN:?Set MIXTURE_SERVE_ADMIN_TOKEN}
  depends_on:
    database:
      condition: service_healthy
  restart: unless-stopped
  stop_grace_period: 30s

services:
  first:
    <<: *server
    ports: ["127.0.0.1:8081:8080"]
  second:
    <<: *server
    ports: ["127.0.0.1:8082:8080"]
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: mixture
      POSTGRES_PASSWORD: ${PGPASSWORD:?}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mixture]
      interval: 2s
      retries: 30
    restart: unless-stopped
    volumes: ["database:/var/lib/postgresql/data"]

volumes:
  database:
