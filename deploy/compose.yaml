# A scheduler, two workers and MinIO on one machine, and a job that trains from the bucket.
# Dask runs whatever code it is sent, so the scheduler's port is not published.
name: dboost

x-dboost: &dboost
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  environment:
    AWS_ACCESS_KEY_ID: ${MINIO_ROOT_USER:?choose a user name for MinIO}
    AWS_SECRET_ACCESS_KEY: ${MINIO_ROOT_PASSWORD:?choose a password of 8 or more characters}
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"

services:
  minio:
    build:
      context: ..
      dockerfile: deploy/minio.Dockerfile
    command: [minio, server, /home/mambauser/data, --address, "minio:9000", --quiet]
    environment:
      MINIO_ROOT_USER: ${MINIO_ROOT_USER:?choose a user name for MinIO}
      MINIO_ROOT_PASSWORD: ${MINIO_ROOT_PASSWORD:?choose a password of 8 or more characters}
      MINIO_BROWSER: "off"
      MINIO_CALLHOME_ENABLE: "off"
      MINIO_UPDATE: "off"
    healthcheck:
      test: [CMD, bash, -c, ": < /dev/tcp/minio/9000"]
      interval: 2s
      retries: 30
    ports:
      - 127.0.0.1:9000:9000
    volumes:
      - bucket:/home/mambauser/data

  upload:
    <<: *dboost
    command:
      - python
      - -c
      - |
        import s3fs
        store = s3fs.S3FileSystem()
        store.makedirs("dboost", exist_ok=True)
        # Files of an earlier upload must not be trained on with these.
        if store.exists("dboost/data"):
            store.rm("dboost/data", recursive=True)
        store.put("/data/", "dboost/data/", recursive=True)
    depends_on:
      minio: { condition: service_healthy }
    volumes:
      - type: bind
        source: ${DATA:?give the absolute path of a folder of Parquet files}
        target: /data
        read_only: true

  scheduler:
    <<: *dboost
    command: [dask, scheduler, --host=scheduler, --port=8786, "--dashboard-address=scheduler:8787"]
    ports:
      - 127.0.0.1:8787:8787

  worker:
    <<: *dboost
    command:
      - dask
      - worker
      - tcp://scheduler:8786
      - --nthreads=${WORKER_THREADS:-2}
      - --memory-limit=${WORKER_MEMORY:-4GB}
      - --local-directory=/scratch
      - --dashboard-address=127.0.0.1:0
    depends_on: [scheduler]
    deploy:
      replicas: ${WORKERS:-2}
    restart: unless-stopped
    volumes:
      - /scratch

  train:
    <<: *dboost
    command:
      - dboost
      - train
      - s3://dboost/data/
      - --target=${TARGET:?name the column to predict}
      - --n-estimators=${STAGES:-500}
      - --scheduler=tcp://scheduler:8786
      - --wait-for-workers=${WORKERS:-2}
      - --checkpoint=s3://dboost/${RUN:-first}/checkpoint
      - --output=s3://dboost/${RUN:-first}/model.json
    depends_on:
      upload: { condition: service_completed_successfully }
      worker: { condition: service_started }
    stop_grace_period: 1m

volumes:
  bucket:
