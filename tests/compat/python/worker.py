"""What java/Worker.java does, with librdkafka's share consumer."""

import sys

from confluent_kafka import ShareConsumer

consumer = ShareConsumer({"bootstrap.servers": sys.argv[1], "group.id": "workers"})
consumer.subscribe(["jobs"])
while True:
    values = [message.value().decode() for message in consumer.poll(1) if not message.error()]
    if values:
        results = consumer.commit_sync(10).values()
        is_confirmed = results and not any(results)
        print("done" if is_confirmed else "tried", *values, flush=True)
