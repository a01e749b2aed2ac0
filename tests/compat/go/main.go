// The verbs of clients.rs, with the Go clients. The arguments are the bootstrap servers and one of
// sarama, kafka-go, franz-go and franz-go-848; or "logins" and those of logins.go; or "read" and
// those of readToEnd; or "schemas" and those of useSchemas.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strings"
)

const (
	name      = "scenario"
	retention = "retention.ms"
)

type client interface {
	answer(verb string, number int) (words []any, err error)
	// consume returns once the context has ended and the group has been left.
	consume(context.Context) error
}

func main() {
	if os.Args[1] == "logins" {
		logIn(os.Args[2:])
		return
	}
	if os.Args[1] == "schemas" {
		useSchemas(os.Args[2], os.Args[3], os.Args[4], os.Args[5:])
		return
	}
	if os.Args[1] == "read" {
		readToEnd(os.Args[2], os.Args[3])
		return
	}
	seeds := strings.Split(os.Args[1], ",")
	var chosen client
	switch os.Args[2] {
	case "sarama":
		chosen = newSarama(seeds)
	case "kafka-go":
		chosen = kafkaGo(seeds)
	default:
		chosen = newFranz(seeds, os.Args[2] == "franz-go-848")
	}
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		var verb string
		var number int
		must(fmt.Sscan(input.Text(), &verb, &number))
		if verb == "consume" {
			ctx, stop := context.WithCancel(context.Background())
			go func() {
				input.Scan()
				stop()
			}()
			must(0, chosen.consume(ctx))
			return
		}
		words, err := chosen.answer(verb, number)
		if err != nil {
			words = []any{"error", err}
		}
		fmt.Println(words...)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func field(letter string, number int) []byte {
	return fmt.Append(nil, letter, number)
}

func show(partition int32, offset int64, key, value, header []byte) {
	fmt.Printf("%d %d %s %s %s\n", partition, offset, key, value, header)
}
