# docs/deployment.md explains this file. Any THINKRATE_* variable in .env reaches the router and the learner.
name: thinkrate

x-service: &service
  restart: unless-stopped
  init: true
  user: "10001"
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: { driver: local }

x-thinkrate: &thinkrate
  <<: *service
  build: { context: ., target: thinkrate }
  env_file: [{ path: .env, required: false }]

x-vllm: &vllm
  <<: *service
  shm_size: 8gb
  volumes: ["models:/home/engine"]
  networks:
    default: { aliases: [vllm] }
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/health')"]
    interval: 10s
    start_period: 30m

x-vllm-environment: &vllm-environment
  HF_TOKEN:
  VLLM_NO_USAGE_STATS: "1"
  DO_NOT_TRACK: "1"

services:
  router:
    <<: *thinkrate
    command: serve --host 0.0.0.0 --port 8400 --state /state --no-learner
    environment:
      THINKRATE_ADMIN_KEY: ${THINKRATE_ADMIN_KEY:?Put THINKRATE_ADMIN_KEY=NAME:SECRET in .env}
      # It signs ids and hides logged answers. Without it, an answer could not be graded once its API key is replaced.
      THINKRATE_SECRET: ${THINKRATE_SECRET:?Put THINKRATE_SECRET=A_LONG_RANDOM_STRING in .env}
      THINKRATE_UPSTREAM: ${THINKRATE_UPSTREAM:-http://vllm:8000}
      THINKRATE_WORKERS: ${THINKRATE_WORKERS:-2}
      THINKRATE_REDIS: redis://redis:6379/0
    deploy: { replicas: "${ROUTERS:-1}" }
    ports: ["${PUBLISH:-127.0.0.1:8400}:8400"]
    networks: [default, stores]
    depends_on:
      redis: { condition: service_healthy }
    # Longer than --drain-timeout, so that running requests finish.
    stop_grace_period: 11m
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8400/healthz')"]
      interval: 10s
      start_period: 30s

  learner:
    <<: *thinkrate
    command: learner --learner-port 8401 --state /state
    environment:
      THINKRATE_REDIS: redis://redis:6379/0
      THINKRATE_MLFLOW: http://mlflow:5000
    volumes: ["learner:/state"]
    networks: [stores]
    depends_on:
      redis: { condition: service_healthy }
      mlflow: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8401/healthz')"]
      interval: 30s
      start_period: 1m

  redis:
    <<: *service
    image: redis:8.2.3-bookworm
    user: redis
    # Feedback is acknowledged only once it is durable, so every write is synced.
    command: >-
      redis-server --bind 0.0.0.0 --port 6379 --dir /data
      --appendonly yes --appendfsync always --maxmemory-policy noeviction
    volumes: ["redis:/data"]
    networks: [stores]
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s
      start_period: 2m

  mlflow:
    <<: *service
    build: { context: ., target: mlflow }
    command: >-
      --host 0.0.0.0 --port 5000 --workers 1 --allowed-hosts mlflow:5000,localhost:*
      --backend-store-uri sqlite:////mlflow/mlflow.db --artifacts-destination /mlflow/artifacts
    environment:
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: ["mlflow:/mlflow"]
    networks: [stores]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:5000/health')"]
      interval: 10s
      start_period: 2m

  vllm-gpu:
    <<: *vllm
    profiles: [gpu]
    build:
      context: .
      target: vllm
      args: { VLLM_IMAGE: "vllm/vllm-openai:v0.32.0" }
    command: >-
      ${MODEL:-Qwen/Qwen3-4B} --max-model-len auto --scheduling-policy priority
      --allowed-media-domains ${MEDIA_DOMAINS:-none.invalid}
      ${VLLM_ARGUMENTS---reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser hermes}
    environment: *vllm-environment
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  vllm-cpu:
    <<: *vllm
    profiles: [cpu]
    build:
      context: .
      target: vllm
      args: { VLLM_IMAGE: "vllm/vllm-openai-cpu:v0.32.0" }
    # On a CPU, vLLM 0.32 dies when it splits the prompt of a request that has a seed.
    command: >-
      ${MODEL:-HuggingFaceTB/SmolLM2-1.7B-Instruct} --max-model-len auto --scheduling-policy priority
      --allowed-media-domains ${MEDIA_DOMAINS:-none.invalid}
      --no-enable-chunked-prefill ${VLLM_ARGUMENTS---enforce-eager}
    environment:
      <<: *vllm-environment
      VLLM_CPU_KVCACHE_SPACE: ${VLLM_CPU_KVCACHE_SPACE:-4}

networks:
  # Redis and MLflow have no passwords. The engine, which may fetch URLs that clients name, cannot reach them.
  stores: { internal: true }

volumes:
  learner:
  mlflow:
  models:
  redis:
