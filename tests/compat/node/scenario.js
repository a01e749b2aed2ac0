// The verbs of clients.rs, with kafkajs. The argument is the bootstrap servers.
const { createInterface } = require("node:readline");
const kafkajs = require("kafkajs");

const NAME = "scenario";
const RETENTION = "retention.ms";
const TOPIC = { type: kafkajs.ConfigResourceTypes.TOPIC, name: NAME };
const kafka = new kafkajs.Kafka({
  brokers: process.argv[2].split(","),
  // Its own logger writes to standard output.
  logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
});
const admin = kafka.admin();
const consumer = kafka.consumer({ groupId: NAME });
const retention = (value) => [{ name: RETENTION, value: `${value}` }];

// Each answers with an array of words, or else with nothing.
const verbs = {
  brokers: async () => [(await admin.describeCluster()).brokers.length],
  async create(value) {
    const shape = { numPartitions: 3, replicationFactor: 3, configEntries: retention(value) };
    // Its wait for leaders gives up if the broker it asks has not heard of the topic yet.
    const request = { topics: [{ topic: NAME, ...shape }], waitForLeaders: false };
    if (!(await admin.createTopics(request))) return ["error", "it exists"];
  },
  topics: () => admin.listTopics(),
  async replicas() {
    const { topics } = await admin.fetchTopicMetadata({ topics: [NAME] });
    return topics[0].partitions.map((partition) => partition.replicas.length);
  },
  async retention() {
    const request = { resources: [{ ...TOPIC, configNames: [RETENTION] }] };
    const { resources } = await admin.describeConfigs(request);
    return resources[0].configEntries.map((entry) => entry.configValue);
  },
  async alter(value) {
    await admin.alterConfigs({ resources: [{ ...TOPIC, configEntries: retention(value) }] });
  },
  async grow(count) {
    await admin.createPartitions({ topicPartitions: [{ topic: NAME, count }] });
  },
  async produce(first) {
    const messages = Array.from({ length: 600 }, (_, at) => first + at).map((number) => ({
      partition: number % 6,
      key: `k${number}`,
      value: `v${number}`,
      headers: { header: `h${number}` },
    }));
    const producer = kafka.producer({ createPartitioner: kafkajs.Partitioners.DefaultPartitioner });
    await producer.connect();
    await producer.send({ topic: NAME, messages, compression: kafkajs.CompressionTypes.GZIP });
    await producer.disconnect();
  },
  groups: async () => (await admin.listGroups()).groups.map((group) => group.groupId),
  async members() {
    const { groups } = await admin.describeGroups([NAME]);
    const { decode } = kafkajs.AssignerProtocol.MemberAssignment;
    const assignments = groups[0].members.map((member) => decode(member.memberAssignment));
    return assignments.map((one) => one?.assignment[NAME]?.length ?? 0);
  },
  async committed() {
    const topics = await admin.fetchOffsets({ groupId: NAME });
    const partitions = topics.flatMap((topic) => topic.partitions);
    return [partitions.reduce((sum, partition) => sum + Number(partition.offset), 0)];
  },
  async trim(offset) {
    const partitions = [{ partition: 0, offset: `${offset}` }];
    await admin.deleteTopicRecords({ topic: NAME, partitions });
    return [(await admin.fetchTopicOffsets(NAME)).find((one) => one.partition === 0).low];
  },
  async "delete-group"() {
    await admin.deleteGroups([NAME]);
  },
  delete: () => admin.deleteTopics({ topics: [NAME] }),
};

async function consume() {
  await consumer.connect();
  await consumer.subscribe({ topics: [NAME], fromBeginning: true });
  await consumer.run({
    async eachMessage({ partition, message: { offset, key, value, headers } }) {
      console.log(`${partition} ${offset} ${key} ${value} ${headers.header}`);
    },
  });
}

async function main() {
  const lines = createInterface({ input: process.stdin });
  for await (const line of lines) {
    const [verb, number] = line.split(" ");
    if (verb === "consume") {
      await consume();
      continue;
    }
    await admin.connect();
    const answer = await verbs[verb](Number(number)).catch((error) => ["error", error.message]);
    console.log((answer ?? []).join(" "));
  }
  await Promise.all([consumer.disconnect(), admin.disconnect()]);
}

main();
