package main

import (
	"context"
	"errors"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

type franz struct {
	seeds kgo.Opt
	// Whether groups use KIP-848's protocol.
	kip848 bool
}

func newFranz(seeds []string, kip848 bool) franz {
	return franz{kgo.SeedBrokers(seeds...), kip848}
}

func (f franz) answer(verb string, number int) (words []any, err error) {
	// A new client has no cached metadata.
	client := must(kgo.NewClient(f.seeds, kgo.RecordPartitioner(kgo.ManualPartitioner())))
	defer client.Close()
	ctx, admin, value := context.Background(), kadm.NewClient(client), strconv.Itoa(number)
	switch verb {
	case "brokers":
		brokers, err := admin.ListBrokers(ctx)
		return []any{len(brokers)}, err
	case "create":
		_, err = admin.CreateTopic(ctx, 3, 3, map[string]*string{retention: &value}, name)
	case "topics":
		for topic := range must(admin.ListTopics(ctx)) {
			words = append(words, topic)
		}
	case "replicas":
		for _, partition := range must(admin.ListTopics(ctx, name))[name].Partitions {
			words = append(words, len(partition.Replicas))
		}
	case "retention":
		for _, config := range must(admin.DescribeTopicConfigs(ctx, name))[0].Configs {
			if config.Key == retention {
				words = append(words, config.MaybeValue())
			}
		}
	case "alter":
		set := []kadm.AlterConfig{{Name: retention, Value: &value}}
		err = must(admin.AlterTopicConfigs(ctx, set, name))[0].Err
	case "grow":
		err = must(admin.UpdatePartitions(ctx, number, name)).Error()
	case "produce":
		var records []*kgo.Record
		for n := number; n < number+600; n++ {
			record := kgo.KeySliceRecord(field("k", n), field("v", n))
			record.Topic, record.Partition = name, int32(n%6)
			record.Headers = []kgo.RecordHeader{{Key: "header", Value: field("h", n)}}
			records = append(records, record)
		}
		err = client.ProduceSync(ctx, records...).FirstErr()
	case "groups":
		for group := range must(admin.ListGroups(ctx)) {
			words = append(words, group)
		}
	case "members":
		return f.members(ctx, admin)
	case "committed":
		var sum int64
		must(admin.FetchOffsets(ctx, name)).Each(func(one kadm.OffsetResponse) { sum += one.At })
		words = []any{sum}
	case "trim":
		var before kadm.Offsets
		before.AddOffset(name, 0, int64(number), -1)
		result := must(admin.DeleteRecords(ctx, before))[name][0]
		return []any{result.LowWatermark}, result.Err
	case "delete-group":
		_, err = admin.DeleteGroup(ctx, name)
	case "delete":
		_, err = admin.DeleteTopic(ctx, name)
	default:
		err = errors.ErrUnsupported
	}
	return words, err
}

func (f franz) members(ctx context.Context, admin *kadm.Client) (words []any, err error) {
	if f.kip848 {
		groups, err := admin.DescribeConsumerGroups(ctx, name)
		for _, member := range groups[name].Members {
			words = append(words, len(member.Assignment[name]))
		}
		return words, errors.Join(err, groups[name].Err)
	}
	groups, err := admin.DescribeGroups(ctx, name)
	for _, member := range groups[name].Members {
		if assigned, ok := member.Assigned.AsConsumer(); ok && len(assigned.Topics) > 0 {
			words = append(words, len(assigned.Topics[0].Partitions))
		}
	}
	return words, errors.Join(err, groups[name].Err)
}

func (f franz) consume(ctx context.Context) error {
	options := []kgo.Opt{f.seeds, kgo.ConsumerGroup(name), kgo.ConsumeTopics(name)}
	if f.kip848 {
		options = append(options, kgo.ServerSideBalancer())
	}
	client := must(kgo.NewClient(options...))
	defer client.Close()
	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return client.CommitUncommittedOffsets(context.Background())
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, one := range fetches.Records() {
			show(one.Partition, one.Offset, one.Key, one.Value, one.Headers[0].Value)
		}
	}
}
