"""confluent-kafka. The arguments are the bootstrap servers and the group protocol."""

import sys

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
)
from scenario import BOOTSTRAP, NAME, RETENTION, input_is_open, records, serve, show

SETTINGS = {"bootstrap.servers": BOOTSTRAP}


def only(futures):
    (future,) = futures.values()
    return future.result()


class Verbs:
    def __init__(self):
        self.admin = AdminClient(SETTINGS)

    def brokers(self, _):
        return [len(self.admin.describe_cluster().result().nodes)]

    def create(self, retention):
        only(self.admin.create_topics([NewTopic(NAME, 3, 3, config={RETENTION: retention})]))

    def topics(self, _):
        return self.admin.list_topics().topics

    def replicas(self, _):
        partitions = self.admin.list_topics().topics[NAME].partitions
        return [len(partition.replicas) for partition in partitions.values()]

    def retention(self, _):
        return [only(self.admin.describe_configs([ConfigResource("topic", NAME)]))[RETENTION].value]

    def alter(self, retention):
        entry = ConfigEntry(RETENTION, str(retention), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", NAME, incremental_configs=[entry])
        only(self.admin.incremental_alter_configs([resource]))

    def grow(self, count):
        only(self.admin.create_partitions([NewPartitions(NAME, count)]))

    def produce(self, first):
        errors = []
        producer = Producer(SETTINGS | {"enable.idempotence": True, "compression.type": "zstd"})
        for record in records(first):
            producer.produce(NAME, on_delivery=lambda error, _: errors.append(error), **record)
        producer.flush()
        return filter(None, errors)

    def groups(self, _):
        listing = self.admin.list_consumer_groups().result()
        return listing.errors + [group.group_id for group in listing.valid]

    def members(self, _):
        group = only(self.admin.describe_consumer_groups([NAME]))
        return [len(member.assignment.topic_partitions) for member in group.members]

    def committed(self, _):
        group = only(self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(NAME)]))
        return [sum(partition.offset for partition in group.topic_partitions)]

    def trim(self, offset):
        return [only(self.admin.delete_records([TopicPartition(NAME, 0, offset)])).low_watermark]

    def delete_group(self, _):
        only(self.admin.delete_consumer_groups([NAME]))

    def delete(self, _):
        only(self.admin.delete_topics([NAME]))

    def consume(self, _):
        group = {"group.id": NAME, "group.protocol": sys.argv[2], "auto.offset.reset": "earliest"}
        consumer = Consumer(SETTINGS | group)
        consumer.subscribe([NAME])
        while input_is_open():
            if (one := consumer.poll(0.2)) is None:
                continue
            if one.error():
                sys.exit(one.error().str())
            show(one.partition(), one.offset(), one.key(), one.value(), one.headers())
        consumer.close()


serve(Verbs(), KafkaException)
