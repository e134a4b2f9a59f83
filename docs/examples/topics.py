"""`topics.py ADDRESS TOPIC...` makes the topics that a company would already have."""

import sys

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

address, *names = sys.argv[1:]
admin = AdminClient({"bootstrap.servers": address})
for request in admin.create_topics([NewTopic(name, 3) for name in names]).values():
    request.result()
