# docs/reference/containers.md describes the profiles and the variables.
name: likelens

x-settings: &settings
  LIKELENS_API_KEY: ${LIKELENS_API_KEY:?Set it to a long random secret}
  LIKELENS_READ_ONLY_KEY: ${LIKELENS_READ_ONLY_KEY:-}
  LIKELENS_MODEL: ${LIKELENS_MODEL:-}
  # A name with no value is passed on only if it is set, in the shell or in .env.
  LIKELENS_COLLECTION:
  LIKELENS_ENCODING:
  LIKELENS_RUNTIME:
  LIKELENS_PRECISION:
  LIKELENS_RECALL_TARGET:
  LIKELENS_CORES:
  LIKELENS_ALLOWED_HOSTS:
  LIKELENS_ALLOWED_ORIGINS:
  LIKELENS_ROOT_PATH:
  LIKELENS_ALLOWED_PATHS:
  LIKELENS_ALLOW_PRIVATE_URLS:
  LIKELENS_USER_AGENT:
  LIKELENS_MAX_MEGAPIXELS:
  LIKELENS_MAX_BODY_MB:
  LIKELENS_MAX_WAITING:
  LIKELENS_LOG_LEVEL:
  HF_TOKEN:
  HF_ENDPOINT:
  HF_HUB_OFFLINE:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_REGION:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:
  AWS_EC2_METADATA_DISABLED:

x-likelens: &likelens
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server: &server
  <<: *likelens
  restart: unless-stopped
  stop_grace_period: 40s # requests under way get 30

services:
  likelens:
    <<: *server
    # A folder is known by its host and path, so a new container must not count as a new host.
    hostname: likelens-container
    environment: *settings
    ports: ["${PUBLISH_ADDRESS:-127.0.0.1}:${PUBLISH_PORT:-8000}:8000"]
    volumes: ["models:/models", "index_data:/index_data"]

  finetune:
    <<: *likelens
    profiles: [finetune]
    entrypoint: [likelens, finetune]
    environment:
      <<: *settings
      LIKELENS_URL: http://likelens:8000
    healthcheck:
      disable: true
    depends_on:
      likelens:
        condition: service_healthy

  postgres:
    profiles: [postgres]
    image: pgvector/pgvector:0.8.7-pg17
    restart: unless-stopped
    shm_size: 2gb # parallel HNSW builds hold their graph there
    environment:
      POSTGRES_USER: likelens
      # Compose would ask every profile for a required variable. The image refuses an empty password itself.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, which the server that initialises the database does not listen on.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, likelens]
      interval: 5s
      start_period: 1m

  replica:
    <<: *server
    profiles: [postgres]
    deploy:
      replicas: ${REPLICAS:-2}
    environment:
      <<: *settings
      LIKELENS_DATABASE_URL: postgresql://likelens@postgres/likelens
      PGPASSWORD: ${POSTGRES_PASSWORD:-} # outside the URL, it needs no escaping
    volumes: ["models:/models"]
    depends_on:
      postgres:
        condition: service_healthy

  proxy:
    profiles: [postgres]
    image: caddy:2.11
    restart: unless-stopped
    ports: ["${PUBLISH_ADDRESS:-127.0.0.1}:${PROXY_PORT:-8080}:8000"]
    volumes: ["./deploy/Caddyfile:/etc/caddy/Caddyfile:ro"]
    depends_on:
      replica:
        condition: service_healthy

volumes:
  models:
  index_data:
  postgres:
