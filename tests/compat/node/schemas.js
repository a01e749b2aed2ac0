// Confluent's registry client and serializers. See tests/compat/schemas.rs for the verbs.

const assert = require("node:assert/strict");
const { create, createFileRegistry } = require("@bufbuild/protobuf");
const { FileDescriptorProtoSchema } = require("@bufbuild/protobuf/wkt");
const confluent = require("@confluentinc/schemaregistry");

const [url, userInfo, verb, ...rest] = process.argv.slice(2);
const client = new confluent.SchemaRegistryClient({
  baseURLs: [url],
  basicAuthCredentials: { credentialsSource: "USER_INFO", userInfo },
});
const FORMATS = ["AVRO", "PROTOBUF", "JSON"];
const { VALUE } = confluent.SerdeType;

function schema(schemaType, type) {
  const texts = {
    AVRO: JSON.stringify({ type: "record", name: "Order", fields: [{ name: "customer", type }] }),
    PROTOBUF: `package shop; message Order { optional ${type} customer = 1; }`,
    JSON: JSON.stringify({ title: "Order", properties: { customer: { type } } }),
  };
  return { schemaType, schema: texts[schemaType] };
}

async function write() {
  const field = { name: "customer", jsonName: "customer", number: 1, label: 1, type: 9 };
  const file = create(FileDescriptorProtoSchema, {
    name: "order.proto",
    package: "shop",
    syntax: "proto3",
    messageType: [{ name: "Order", field: [field] }],
  });
  const Order = createFileRegistry(file, () => undefined).getMessage("shop.Order");
  const protobuf = new confluent.ProtobufSerializer(client, VALUE, { autoRegisterSchemas: true });
  protobuf.registry.add(Order);
  await client.register("node-AVRO-value", schema("AVRO", "string"));
  await client.register("node-JSON-value", schema("JSON", "string"), true);
  const [order, latest] = [{ customer: "ann" }, { useLatestVersion: true, validate: true }];
  const records = [
    await new confluent.AvroSerializer(client, VALUE, latest).serialize("node-AVRO", order),
    await protobuf.serialize("node-PROTOBUF", create(Order, order)),
    await new confluent.JsonSerializer(client, VALUE, latest).serialize("node-JSON", order),
  ];
  records.forEach((it) => console.log(it.toString("hex")));
}

async function read() {
  const { AvroDeserializer, ProtobufDeserializer, JsonDeserializer } = confluent;
  for (const [at, text] of rest.entries()) {
    const Reader = [AvroDeserializer, ProtobufDeserializer, JsonDeserializer][at % 3];
    const reader = new Reader(client, VALUE, {});
    const order = await reader.deserialize(`node-${FORMATS[at % 3]}`, Buffer.from(text, "hex"));
    assert.equal(order.customer, "ann");
  }
}

async function finish() {
  for (const format of FORMATS) {
    const subject = `node-${format}-value`;
    const changed = schema(format, format === "PROTOBUF" ? "bool" : "boolean");
    const first = await client.getLatestSchemaMetadata(subject);
    const same = { schemaType: format, schema: first.schema };
    assert.equal(await client.getId(subject, same), first.id);
    assert.equal((await client.getByGuid(first.guid)).schema, first.schema);
    assert.equal(await client.testSubjectCompatibility(subject, same), true);
    assert.equal(await client.testSubjectCompatibility(subject, changed), false);
    await assert.rejects(client.register(subject, changed), { errorCode: 409 });
    await client.updateCompatibility(subject, confluent.Compatibility.NONE);
    assert.equal(await client.getCompatibility(subject), "NONE");
    assert.ok((await client.register(subject, changed)) > first.id);
    assert.deepEqual(await client.getAllVersions(subject), [1, 2]);
    assert.equal(await client.deleteSubjectVersion(subject, 1), 1);
    assert.deepEqual(await client.deleteSubject(subject), [2]);
    assert.ok(!(await client.getAllSubjects()).includes(subject));
  }
}

({ write, read, finish })[verb]();
