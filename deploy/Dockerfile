# One image for the scheduler, the workers and the job. From the project's folder:
#   docker build -f deploy/Dockerfile -t dboost .
FROM python:3.12-slim

# numba keeps machine code for each processor model. With one named here, what is compiled
# below serves every node. On Arm, pass --build-arg CPU=generic.
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=${CPU} \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/home/dboost/kernels

COPY . /opt/dboost
RUN pip install --no-cache-dir "/opt/dboost[s3,gcs,azure,plot,onnx]" "bokeh==3.*" \
    && useradd --create-home --uid 10001 dboost \
    && install -d -o dboost -g dboost /scratch

# A number, so that Kubernetes can check runAsNonRoot.
USER 10001
WORKDIR /home/dboost
RUN python /opt/dboost/deploy/compile_kernels.py

CMD ["dboost", "--help"]
