package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// logIn is the program that tests/security/clients.rs describes, with franz-go.
func logIn(arguments []string) {
	ctx, password := context.Background(), string(must(os.ReadFile("password")))
	mechanisms := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: "ann", Pass: password}.AsMechanism(),
		"SCRAM-SHA-256": scram.Auth{User: "ann", Pass: password}.AsSha256Mechanism(),
		"SCRAM-SHA-512": scram.Auth{User: "ann", Pass: password}.AsSha512Mechanism(),
		"OAUTHBEARER":   oauth.Auth{Token: string(must(os.ReadFile("token")))}.AsMechanism(),
	}
	for _, argument := range arguments {
		way, address, _ := strings.Cut(argument, "=")
		config := &tls.Config{RootCAs: x509.NewCertPool()}
		config.RootCAs.AppendCertsFromPEM(must(os.ReadFile("ca")))
		options := []kgo.Opt{kgo.SeedBrokers(address), kgo.DialTLSConfig(config)}
		if way == "SSL" {
			config.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair("identity", "identity"))}
		} else {
			options = append(options, kgo.SASL(mechanisms[way]))
		}
		client := must(kgo.NewClient(append(options, kgo.ConsumeTopics(way))...))
		for _, value := range []string{"first", "second"} {
			must(client.ProduceSync(ctx, &kgo.Record{Topic: way, Value: []byte(value)}).First())
			fetches := client.PollRecords(ctx, 1)
			fmt.Println(way, string(must(fetches.Records(), fetches.Err())[0].Value))
			if way == "SCRAM-SHA-256" && value == "first" {
				time.Sleep(3200 * time.Millisecond)
			}
		}
		client.Close()
	}
}
