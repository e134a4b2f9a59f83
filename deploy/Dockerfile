# Build from the repository's root: docker build -f deploy/Dockerfile -t iblds .
FROM python:3.12.11-slim-bookworm

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[registry]" \
    && useradd --uid 10001 --create-home iblds

USER 10001
ENV IBLDS_CACHE_DIR=/home/iblds/cache IBLDS_METRICS_HOST=0.0.0.0
# Compiles the kernels. On another kind of CPU they are compiled again at the first start.
RUN iblds evaluate sine2 --examples 200 --learner iblds --learner blend --learner window

ENTRYPOINT ["iblds"]
