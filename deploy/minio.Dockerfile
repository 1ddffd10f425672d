# An S3 server for compose.yaml, from conda-forge's build of MinIO.
FROM mambaorg/micromamba:2
RUN micromamba install --yes --name base --channel conda-forge minio-server \
    && micromamba clean --all --yes \
    && mkdir /home/mambauser/data
