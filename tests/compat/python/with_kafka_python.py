"""kafka-python. The argument is the bootstrap servers."""

from functools import cached_property

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import KafkaError
from scenario import BOOTSTRAP, NAME, RETENTION, input_is_open, records, serve, show

SETTINGS = {"bootstrap_servers": BOOTSTRAP.split(",")}


class Verbs:
    @cached_property
    def admin(self):
        return KafkaAdminClient(**SETTINGS)

    def brokers(self, _):
        return [len(self.admin.describe_cluster()["brokers"])]

    def create(self, retention):
        configs = {RETENTION: str(retention)}
        self.admin.create_topics(
            {NAME: {"num_partitions": 3, "replication_factor": 3, "configs": configs}}
        )

    def topics(self, _):
        return self.admin.list_topics()

    def replicas(self, _):
        (topic,) = self.admin.describe_topics([NAME])
        return [len(partition["replica_nodes"]) for partition in topic["partitions"]]

    def retention(self, _):
        configs = self.admin.describe_configs([ConfigResource("topic", NAME)])
        return [configs["topic"][NAME][RETENTION]["value"]]

    def alter(self, retention):
        self.admin.alter_configs([ConfigResource("topic", NAME, {RETENTION: str(retention)})])

    def grow(self, count):
        self.admin.create_partitions({NAME: count})

    def produce(self, first):
        producer = KafkaProducer(compression_type="gzip", **SETTINGS)
        for sent in [producer.send(NAME, **record) for record in records(first)]:
            sent.get()
        producer.close()

    def groups(self, _):
        return [group["group_id"] for group in self.admin.list_groups()]

    def members(self, _):
        members = self.admin.describe_groups([NAME])[NAME]["members"]
        assignments = [member["member_assignment"] for member in members]
        return [
            len(topic["partitions"])
            for assignment in filter(None, assignments)
            for topic in assignment["assigned_partitions"]
        ]

    def committed(self, _):
        return [sum(one.offset for one in self.admin.list_group_offsets(NAME)[NAME].values())]

    def trim(self, offset):
        (result,) = self.admin.delete_records({TopicPartition(NAME, 0): offset}).values()
        return [result["low_watermark"]]

    def delete_group(self, _):
        self.admin.delete_groups([NAME])

    def delete(self, _):
        self.admin.delete_topics([NAME])

    def consume(self, _):
        consumer = KafkaConsumer(NAME, group_id=NAME, auto_offset_reset="earliest", **SETTINGS)
        while input_is_open():
            for batch in consumer.poll(200).values():
                for one in batch:
                    show(one.partition, one.offset, one.key, one.value, one.headers)
        consumer.close()


serve(Verbs(), KafkaError)
