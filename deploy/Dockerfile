# Build from the repository's root: docker build -f deploy/Dockerfile -t iblds .
FROM python:3.12.11-slim-bookworm

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[registry,serve]" \
    && useradd --uid 10001 --create-home iblds

USER 10001
ENV IBLDS_CACHE_DIR=/home/iblds/cache IBLDS_METRICS_HOST=0.0.0.0
# Compiles the kernels. On another kind of CPU they are compiled again at the first start.
RUN python -c "from iblds.learners.preparation import warm_up; \
[warm_up(name) for name in ('hybrid', 'iblds', 'blend', 'window')]; \
[warm_up(name, 'regression') for name in ('hybrid', 'iblds', 'window')]"

ENTRYPOINT ["iblds"]
