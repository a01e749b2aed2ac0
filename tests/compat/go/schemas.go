package main

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"log"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"
)

// A format has a schema whose field's type is left open, and a record whose customer is ann.
type format struct {
	kind           sr.SchemaType
	text, mistyped string
	index          []int
	payload        string
}

var formats = []format{
	{sr.TypeAvro, `{"type":"record","name":"Order","fields":[{"name":"customer","type":"%s"}]}`, "boolean", nil, "\x06ann"},
	{sr.TypeProtobuf, `syntax = "proto3"; package shop; message Order { %s customer = 1; }`, "bool", []int{0}, "\x0a\x03ann"},
	{sr.TypeJSON, `{"title":"Order","properties":{"customer":{"type":"%s"}}}`, "boolean", nil, `{"customer":"ann"}`},
}

func (f format) subject() string {
	return fmt.Sprintf("go-%s-value", f.kind)
}

func (f format) schema(field string) sr.Schema {
	return sr.Schema{Schema: fmt.Sprintf(f.text, field), Type: f.kind}
}

func expect(got, wanted any) {
	if fmt.Sprint(got) != fmt.Sprint(wanted) {
		log.Panicf("got %v, and wanted %v", got, wanted)
	}
}

func errorCode(_ any, err error) int {
	var refusal *sr.ResponseError
	if errors.As(err, &refusal) {
		return refusal.ErrorCode
	}
	return 0
}

// useSchemas is franz-go's registry client. See tests/compat/schemas.rs for the verbs.
func useSchemas(url, login, verb string, records []string) {
	user, password, _ := strings.Cut(login, ":")
	client, ctx := must(sr.NewClient(sr.URLs(url), sr.BasicAuth(user, password))), context.Background()
	var header sr.ConfluentHeader
	for at, text := range records {
		id, _, err := header.DecodeID(must(hex.DecodeString(text)))
		found := must(client.SchemaByID(ctx, must(id, err)))
		expect([]any{found.Type, strings.Contains(found.Schema, "customer")}, []any{formats[at%3].kind, true})
	}
	for _, f := range formats {
		switch verb {
		case "write":
			id := must(client.CreateSchema(ctx, f.subject(), f.schema("string"))).ID
			fmt.Printf("%x%x\n", must(header.AppendEncode(nil, id, f.index)), f.payload)
		case "finish":
			finishSubject(ctx, client, f)
		}
	}
}

func finishSubject(ctx context.Context, client *sr.Client, f format) {
	subject, changed := f.subject(), f.schema(f.mistyped)
	first := must(client.LookupSchema(ctx, subject, f.schema("string")))
	expect(must(client.SchemaByVersion(ctx, subject, -1)).ID, first.ID)
	verdict := must(client.CheckCompatibility(sr.WithParams(ctx, sr.Verbose), subject, -1, changed))
	expect([]bool{verdict.Is, strings.Contains(fmt.Sprint(verdict.Messages), "customer")}, []bool{false, true})
	expect(errorCode(client.CreateSchema(ctx, subject, changed)), 409)
	must(0, client.SetCompatibility(ctx, sr.SetCompatibility{Level: sr.CompatNone}, subject)[0].Err)
	expect(client.Compatibility(ctx, subject)[0].Level, sr.CompatNone)
	must(0, client.SetMode(ctx, sr.ModeReadOnly, subject)[0].Err)
	expect(errorCode(client.CreateSchema(ctx, subject, changed)), 42205)
	must(0, client.ResetMode(ctx, subject)[0].Err)
	second := must(client.CreateSchema(ctx, subject, changed))
	expect([]int{second.Version, len(must(client.Schemas(ctx, subject)))}, []int{2, 2})
	expect(errorCode(client.DeleteSubject(ctx, subject, sr.HardDelete)), 40405)
	expect(must(client.DeleteSubject(ctx, subject, sr.SoftDelete)), []int{1, 2})
	expect(must(client.DeleteSubject(ctx, subject, sr.HardDelete)), []int{1, 2})
	expect(errorCode(client.SchemaByVersion(sr.WithParams(ctx, sr.ShowDeleted), subject, 1)), 40401)
}
