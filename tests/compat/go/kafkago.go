package main

import (
	"context"
	"fmt"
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
