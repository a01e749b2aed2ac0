"""The program that tests/security/clients.rs describes, with librdkafka."""

import sys
import time
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition


def settings(way, address):
    common = {"bootstrap.servers": address, "ssl.ca.location": "ca"}
    if way == "SSL":
        identity = {"ssl.certificate.location": "identity", "ssl.key.location": "identity"}
        return common | identity | {"security.protocol": "SSL"}
    common |= {"security.protocol": "SASL_SSL", "sasl.mechanism": way}
    if way == "OAUTHBEARER":
        return common | {"oauth_cb": lambda _: (Path("token").read_text(), time.time() + 3600)}
    return common | {"sasl.username": "ann", "sasl.password": Path("password").read_text("utf-8")}


for way, address in (argument.split("=") for argument in sys.argv[1:]):
    producer = Producer(settings(way, address) | {"enable.idempotence": True})
    for value in ["first", "second"]:
        producer.produce(way, value)
        producer.flush()
        if (way, value) == ("SCRAM-SHA-256", "first"):
            time.sleep(3.2)
    consumer = Consumer(settings(way, address) | {"group.id": "g", "enable.auto.commit": False})
    consumer.assign([TopicPartition(way, 0, 0)])
    for _ in range(2):
        record = consumer.poll()
        print(way, record.error() or record.value().decode())
    consumer.close()
