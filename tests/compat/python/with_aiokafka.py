"""aiokafka, which cannot delete a group. The argument is the bootstrap servers."""

import asyncio

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.errors import KafkaError, for_code
from scenario import BOOTSTRAP, NAME, RETENTION, input_is_open, records, serve, show

SETTINGS = {"bootstrap_servers": BOOTSTRAP}


def check(code):
    if code:
        raise for_code(code)


def verb(function):
    """Runs it to its end, with an admin client in place of `self`."""

    async def with_admin(number):
        admin = AIOKafkaAdminClient(**SETTINGS)
        await admin.start()
        try:
            return await function(admin, number)
        finally:
            await admin.close()

    return staticmethod(lambda number: asyncio.run(with_admin(number)))


class Verbs:
    @verb
    async def brokers(admin, _):
        return [len((await admin.describe_cluster())["brokers"])]

    @verb
    async def create(admin, retention):
        topic = NewTopic(NAME, 3, 3, topic_configs={RETENTION: str(retention)})
        check((await admin.create_topics([topic])).topic_errors[0][1])

    @verb
    async def topics(admin, _):
        return await admin.list_topics()

    @verb
    async def replicas(admin, _):
        (topic,) = await admin.describe_topics([NAME])
        return [len(partition["replicas"]) for partition in topic["partitions"]]

    @verb
    async def retention(admin, _):
        resource = ConfigResource(ConfigResourceType.TOPIC, NAME, {RETENTION: None})
        (reply,) = await admin.describe_configs([resource])
        entries = reply.to_object()["resources"][0]["config_entries"]
        return [entry["config_value"] for entry in entries]

    @verb
    async def alter(admin, retention):
        resource = ConfigResource(ConfigResourceType.TOPIC, NAME, {RETENTION: str(retention)})
        (reply,) = await admin.alter_configs([resource])
        check(reply.resources[0][0])

    @verb
    async def grow(admin, count):
        await admin.create_partitions({NAME: NewPartitions(count)})

    @verb
    async def produce(_, first):
        async with AIOKafkaProducer(enable_idempotence=True, **SETTINGS) as producer:
            await asyncio.gather(*[await producer.send(NAME, **one) for one in records(first)])

    @verb
    async def groups(admin, _):
        return [group[0] for group in await admin.list_consumer_groups()]

    @verb
    async def members(admin, _):
        (reply,) = await admin.describe_consumer_groups([NAME])
        members = reply.to_object()["groups"][0]["members"]
        assignments = filter(None, [member["member_assignment"] for member in members])
        decode = ConsumerProtocolMemberAssignment.decode
        return [len(decode(assignment).partitions()) for assignment in assignments]

    @verb
    async def committed(admin, _):
        offsets = await admin.list_consumer_group_offsets(NAME)
        return [sum(one.offset for one in offsets.values())]

    @verb
    async def trim(admin, offset):
        starts = await admin.delete_records({TopicPartition(NAME, 0): RecordsToDelete(offset)})
        return starts.values()

    @verb
    async def delete(admin, _):
        check((await admin.delete_topics([NAME])).topic_error_codes[0][1])

    @verb
    async def consume(_admin, _):
        group = {"group_id": NAME, "auto_offset_reset": "earliest"}
        async with AIOKafkaConsumer(NAME, **group, **SETTINGS) as consumer:
            while input_is_open():
                for batch in (await consumer.getmany(timeout_ms=200)).values():
                    for one in batch:
                        show(one.partition, one.offset, one.key, one.value, one.headers)


serve(Verbs(), KafkaError)
