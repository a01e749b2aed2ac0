package main

import (
	"context"
	"errors"
	"strconv"

	"github.com/IBM/sarama"
)

type saramaClient struct {
	seeds  []string
	config *sarama.Config
}

func newSarama(seeds []string) saramaClient {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Compression = sarama.CompressionSnappy
	// Without idempotence, only this keeps a retried batch in its place.
	config.Net.MaxOpenRequests = 1
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	return saramaClient{seeds, config}
}

func (s saramaClient) answer(verb string, number int) (words []any, err error) {
	// A new client has no cached metadata.
	client := must(sarama.NewClient(s.seeds, s.config))
	defer client.Close()
	admin, value := must(sarama.NewClusterAdminFromClient(client)), strconv.Itoa(number)
	switch verb {
	case "brokers":
		brokers, _, err := admin.DescribeCluster()
		return []any{len(brokers)}, err
	case "create":
		topic := sarama.TopicDetail{NumPartitions: 3, ReplicationFactor: 3}
		topic.ConfigEntries = map[string]*string{retention: &value}
		err = admin.CreateTopic(name, &topic, false)
	case "topics":
		for topic := range must(admin.ListTopics()) {
			words = append(words, topic)
		}
	case "replicas":
		for _, partition := range must(admin.DescribeTopics([]string{name}))[0].Partitions {
			words = append(words, len(partition.Replicas))
		}
	case "retention":
		resource := sarama.ConfigResource{Type: sarama.TopicResource, Name: name}
		resource.ConfigNames = []string{retention}
		words = []any{must(admin.DescribeConfig(resource))[0].Value}
	case "alter":
		set := map[string]sarama.IncrementalAlterConfigsEntry{retention: {Value: &value}}
		err = admin.IncrementalAlterConfig(sarama.TopicResource, name, set, false)
	case "grow":
		err = admin.CreatePartitions(name, int32(number), nil, false)
	case "produce":
		var messages []*sarama.ProducerMessage
		for n := number; n < number+600; n++ {
			messages = append(messages, &sarama.ProducerMessage{
				Topic:     name,
				Partition: int32(n % 6),
				Key:       sarama.ByteEncoder(field("k", n)),
				Value:     sarama.ByteEncoder(field("v", n)),
				Headers:   []sarama.RecordHeader{{Key: []byte("header"), Value: field("h", n)}},
			})
		}
		producer := must(sarama.NewSyncProducerFromClient(client))
		err = errors.Join(producer.SendMessages(messages), producer.Close())
	case "groups":
		for group := range must(admin.ListConsumerGroups()) {
			words = append(words, group)
		}
	case "members":
		groups, err := admin.DescribeConsumerGroups([]string{name})
		if err != nil {
			return nil, err
		}
		for _, member := range groups[0].Members {
			if assignment := must(member.GetMemberAssignment()); assignment != nil {
				words = append(words, len(assignment.Topics[name]))
			}
		}
	case "committed":
		var sum int64
		for _, block := range must(admin.ListConsumerGroupOffsets(name, nil)).Blocks[name] {
			sum += block.Offset
		}
		words = []any{sum}
	case "trim":
		err = admin.DeleteRecords(name, map[int32]int64{0: int64(number)})
		words = []any{must(client.GetOffset(name, 0, sarama.OffsetOldest))}
	case "delete-group":
		err = admin.DeleteConsumerGroup(name)
	case "delete":
		err = admin.DeleteTopic(name)
	default:
		err = errors.ErrUnsupported
	}
	return words, err
}

func (s saramaClient) consume(ctx context.Context) error {
	group := must(sarama.NewConsumerGroup(s.seeds, name, s.config))
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{name}, printer{}); err != nil {
			return err
		}
	}
	return group.Close()
}

type printer struct{}

func (printer) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (printer) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for one := range claim.Messages() {
		session.MarkMessage(one, "")
		show(one.Partition, one.Offset, one.Key, one.Value, one.Headers[0].Value)
	}
	return nil
}
