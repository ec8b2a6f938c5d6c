package chat_test

import (
	"encoding/json"
	"flag"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
	"github.com/weft-ml/weft/nn/lm/schema"
)

var answersPerSchema = flag.Int("answers", 0, "how many answers TestARealModelFollowsSchemas samples for each schema")

func TestARealModelFollowsSchemas(t *testing.T) {
	if *answersPerSchema == 0 {
		t.Skip("run make check-schemas")
	}
	dev, err := weft.Open("auto")
	testenv.Must(t, err)
	defer dev.Close()
	m, err := lm.Load(dev, testenv.Model(t, testenv.ChatModel))
	testenv.Must(t, err)
	c, err := chat.New(m)
	testenv.Must(t, err)
	var group sync.WaitGroup
	var all, ended, tokens atomic.Int64
	for question, text := range readJSON[map[string]json.RawMessage](t, "schemas.json") {
		s, err := schema.Parse(text)
		testenv.Must(t, err)
		var independent jsonschema.Schema
		testenv.Must(t, json.Unmarshal(text, &independent))
		validator, err := independent.Resolve(nil)
		testenv.Must(t, err)
		for seed := range *answersPerSchema {
			group.Go(func() {
				var value any
				r := chat.Request{Messages: []chat.Message{chat.User(question + " Answer in JSON.")}, Schema: s, MaxTokens: 256}
				reply, err := c.Reply(t.Context(), r, lm.Temperature(0.7), lm.Seed(uint64(seed)))
				tokens.Add(int64(reply.Usage.Generated))
				if all.Add(1); err == nil && reply.Finish == lm.Exhausted {
					return
				}
				if ended.Add(1); err != nil || json.Unmarshal([]byte(reply.Message.Content), &value) != nil || validator.Validate(value) != nil {
					t.Errorf("%s gave %s (%v)", question, reply.Message.Content, err)
				}
			})
		}
	}
	group.Wait()
	if t.Logf("%d of %d answers ended by themselves, with %d tokens in all", ended.Load(), all.Load(), tokens.Load()); 10*ended.Load() < 9*all.Load() {
		t.Error("that is under 90%")
	}
}
