// Clients checks a running server with OpenAI's own Go client. The server's tests run it; its module keeps that client out of Weft's.
//
// Usage:
//
//	clients URL KEY
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"strings"

	"github.com/openai/openai-go"
	"github.com/openai/openai-go/option"
)

func want(holds bool, what string, got any) {
	if !holds {
		log.Fatalf("%s: got %+v", what, got)
	}
}

func must[T any](value T, err error) T {
	want(err == nil, "a request", err)
	return value
}

func ask(model, question string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model: model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)}, Temperature: openai.Float(0), MaxCompletionTokens: openai.Int(40),
	}
}

var city = map[string]any{"type": "object", "properties": map[string]any{"city": map[string]any{"enum": []string{"Oslo", "Paris"}}}, "required": []string{"city"}}

func isCity(text string) bool {
	var value struct{ City string }
	return json.Unmarshal([]byte(text), &value) == nil && value.City != ""
}

func main() {
	ctx, client := context.Background(), openai.NewClient(option.WithBaseURL(os.Args[1]+"/v1"), option.WithAPIKey(os.Args[2]))
	chats := client.Chat.Completions
	streamed := func(request openai.ChatCompletionNewParams) openai.ChatCompletion {
		request.StreamOptions.IncludeUsage = openai.Bool(true)
		var all openai.ChatCompletionAccumulator
		stream := chats.NewStreaming(ctx, request)
		for stream.Next() {
			want(all.AddChunk(stream.Current()), "a chunk", stream.Current())
		}
		return must(all.ChatCompletion, stream.Err())
	}
	models := must(client.Models.List(ctx)).Data
	want(len(models) == 4 && models[0].ID == "smol", "the models", models)

	request := ask("smol", "What is the capital of France?")
	whole := must(chats.New(ctx, request))
	answer := whole.Choices[0]
	want(strings.Contains(answer.Message.Content, "Paris") && answer.FinishReason == "stop" && whole.Usage.CompletionTokens > 1, "a chat", whole.RawJSON())
	parts := streamed(request)
	want(parts.Choices[0].Message.Content == answer.Message.Content && parts.Usage.TotalTokens == whole.Usage.TotalTokens, "a stream", parts)
	request.Stop.OfStringArray = []string{"f Fra"}
	parts = streamed(request)
	want(parts.Choices[0].Message.Content == "The capital o", "a stop string", parts)

	request = ask("smol", "What is the capital of France?")
	request.ResponseFormat.OfJSONSchema = &openai.ResponseFormatJSONSchemaParam{JSONSchema: openai.ResponseFormatJSONSchemaJSONSchemaParam{Name: "city", Schema: city}}
	whole = must(chats.New(ctx, request))
	want(isCity(whole.Choices[0].Message.Content), "structured output", whole.RawJSON())

	request = ask("qwen", "Is it warm in Oslo?")
	request.Tools = []openai.ChatCompletionToolParam{{Function: openai.FunctionDefinitionParam{Name: "weather", Parameters: city}}}
	request.ToolChoice.OfAuto = openai.String("required")
	answer = streamed(request).Choices[0]
	calls := answer.Message.ToolCalls
	want(answer.FinishReason == "tool_calls" && len(calls) == 1 && calls[0].Function.Name == "weather" && isCity(calls[0].Function.Arguments), "a forced call", answer)

	vectors := must(client.Embeddings.New(ctx, openai.EmbeddingNewParams{Model: "mini", Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: []string{"warp", "weft"}}}))
	want(len(vectors.Data) == 2 && len(vectors.Data[1].Embedding) == 384, "embeddings", vectors.Usage)

	request = ask("smol", "Hello")
	request.Temperature = openai.Float(3)
	_, err := chats.New(ctx, request)
	refusal, ok := errors.AsType[*openai.Error](err)
	want(ok && refusal.StatusCode == 400 && refusal.Param == "temperature" && refusal.Type == "invalid_request_error", "an error", err)
}
