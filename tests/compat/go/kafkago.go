package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"
)

// readToEnd prints the offset and key of each record in a topic's first partition, with kafka-go,
// up to the one whose value is "end".
func readToEnd(broker, topic string) {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: []string{broker},
		Topic:   topic,
		MaxWait: 500 * time.Millisecond,
	})
	defer reader.Close()
	for {
		message := must(reader.ReadMessage(context.Background()))
		fmt.Printf("%d %s\n", message.Offset, message.Key)
		if string(message.Value) == "end" {
			return
		}
	}
}

// kafkaGo holds the bootstrap servers.
type kafkaGo []string

func (seeds kafkaGo) answer(verb string, number int) (words []any, err error) {
	// A new transport has no cached metadata.
	transport := &kafka.Transport{}
	defer transport.CloseIdleConnections()
	client := &kafka.Client{Addr: kafka.TCP(seeds...), Transport: transport}
	ctx, value := context.Background(), strconv.Itoa(number)
	metadata := must(client.Metadata(ctx, &kafka.MetadataRequest{}))
	switch verb {
	case "brokers":
		words = []any{len(metadata.Brokers)}
	case "create":
		topic := kafka.TopicConfig{Topic: name, NumPartitions: 3, ReplicationFactor: 3}
		topic.ConfigEntries = []kafka.ConfigEntry{{ConfigName: retention, ConfigValue: value}}
		request := &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{topic}}
		err = must(client.CreateTopics(ctx, request)).Errors[name]
	case "topics":
		for _, topic := range metadata.Topics {
			words = append(words, topic.Name)
		}
	case "replicas":
		request := &kafka.MetadataRequest{Topics: []string{name}}
		for _, partition := range must(client.Metadata(ctx, request)).Topics[0].Partitions {
			words = append(words, len(partition.Replicas))
		}
	case "retention":
		request := &kafka.DescribeConfigsRequest{Resources: []kafka.DescribeConfigRequestResource{
			{ResourceType: kafka.ResourceTypeTopic, ResourceName: name, ConfigNames: []string{retention}},
		}}
		words = []any{must(client.DescribeConfigs(ctx, request)).Resources[0].ConfigEntries[0].ConfigValue}
	case "alter":
		set := []kafka.IncrementalAlterConfigsRequestConfig{{Name: retention, Value: value}}
		request := &kafka.IncrementalAlterConfigsRequest{Resources: []kafka.IncrementalAlterConfigsRequestResource{
			{ResourceType: kafka.ResourceTypeTopic, ResourceName: name, Configs: set},
		}}
		err = must(client.IncrementalAlterConfigs(ctx, request)).Resources[0].Error
	case "grow":
		topics := []kafka.TopicPartitionsConfig{{Name: name, Count: int32(number)}}
		err = must(client.CreatePartitions(ctx, &kafka.CreatePartitionsRequest{Topics: topics})).Errors[name]
	case "produce":
		var messages []kafka.Message
		for n := number; n < number+600; n++ {
			headers := []kafka.Header{{Key: "header", Value: field("h", n)}}
			messages = append(messages, kafka.Message{Key: field("k", n), Value: field("v", n), Headers: headers})
		}
		writer := kafka.Writer{Addr: client.Addr, Transport: transport, Topic: name, RequiredAcks: kafka.RequireAll}
		writer.Balancer = kafka.BalancerFunc(func(message kafka.Message, _ ...int) int {
			return must(strconv.Atoi(string(message.Key[1:]))) % 6
		})
		err = errors.Join(writer.WriteMessages(ctx, messages...), writer.Close())
	case "groups":
		for _, group := range must(client.ListGroups(ctx, &kafka.ListGroupsRequest{})).Groups {
			words = append(words, group.GroupID)
		}
	case "members":
		described, err := client.DescribeGroups(ctx, &kafka.DescribeGroupsRequest{GroupIDs: []string{name}})
		if err != nil {
			return nil, err
		}
		for _, member := range described.Groups[0].Members {
			for _, topic := range member.MemberAssignments.Topics {
				words = append(words, len(topic.Partitions))
			}
		}
	case "committed":
		var sum int64
		request := &kafka.OffsetFetchRequest{GroupID: name, Topics: map[string][]int{name: {0, 1, 2, 3, 4, 5}}}
		for _, partition := range must(client.OffsetFetch(ctx, request)).Topics[name] {
			sum += partition.CommittedOffset
		}
		words = []any{sum}
	case "delete-group":
		err = must(client.DeleteGroups(ctx, &kafka.DeleteGroupsRequest{GroupIDs: []string{name}})).Errors[name]
	case "delete":
		err = must(client.DeleteTopics(ctx, &kafka.DeleteTopicsRequest{Topics: []string{name}})).Errors[name]
	default:
		err = errors.ErrUnsupported
	}
	return words, err
}

func (seeds kafkaGo) consume(ctx context.Context) error {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: seeds, GroupID: name, Topic: name, MaxWait: time.Second})
	for {
		one, err := reader.ReadMessage(ctx)
		if ctx.Err() != nil {
			return reader.Close()
		}
		must(0, err)
		show(int32(one.Partition), one.Offset, one.Key, one.Value, one.Headers[0].Value)
	}
}
