package server_test

import (
	"os/exec"
	"testing"

	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn/lm"
	"github.com/weft-ml/weft/nn/lm/chat"
	"github.com/weft-ml/weft/nn/lm/server"
)

const pythonClient = `
import sys
import openai, pydantic, typing

url, key = sys.argv[1:]
client = openai.OpenAI(base_url=url + "/v1", api_key=key)
chats = client.chat.completions
ask = dict(model="smol", messages=[{"role": "user", "content": "What is the capital of France?"}], temperature=0, max_completion_tokens=40)

whole = chats.create(**ask, logprobs=True, top_logprobs=2)
type(whole).model_validate(whole.to_dict())
answer = whole.choices[0]
assert answer.message.content == "The capital of France is Paris." and answer.finish_reason == "stop", whole
assert b"".join(bytes(t.bytes) for t in answer.logprobs.content).decode() == answer.message.content, answer
assert all(t.logprob == t.top_logprobs[0].logprob > t.top_logprobs[1].logprob for t in answer.logprobs.content), answer

*chunks, last = chats.create(**ask, stream=True, stream_options={"include_usage": True})
for chunk in chunks:
    type(chunk).model_validate(chunk.to_dict())
assert "".join(c.choices[0].delta.content or "" for c in chunks) == answer.message.content, chunks
assert last.usage.total_tokens == whole.usage.total_tokens and not last.choices, last
assert last.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1, last
assert chats.create(**ask, stop="f Fra").choices[0].message.content == "The capital o"

class City(pydantic.BaseModel):
    city: typing.Literal["Oslo", "Paris"]

assert isinstance(chats.parse(**ask, response_format=City).choices[0].message.parsed, City)

ask |= dict(model="qwen", tools=[openai.pydantic_function_tool(City, name="weather")])
with chats.stream(**ask, tool_choice={"type": "function", "function": {"name": "weather"}}) as stream:
    answer = stream.get_final_completion().choices[0]
(call,) = answer.message.tool_calls
assert answer.finish_reason == "tool_calls" and isinstance(call.function.parsed_arguments, City), answer
ask["messages"] += [answer.message, {"role": "tool", "tool_call_id": call.id, "content": "21 degrees"}]
assert chats.create(**ask | {"max_completion_tokens": 1}).choices[0].finish_reason == "length"

text = client.completions.create(model="smol", prompt="One, two, three,", max_tokens=1, temperature=0, echo=True)
assert text.choices[0].text == "One, two, three, four", text

texts = ["A cat sits.", "A kitten is sitting.", "Taxes are due."]
packed = client.embeddings.create(model="mini", input=texts)
a, b, c = (e.embedding for e in packed.data)
plain = client.embeddings.create(model="mini", input=texts, encoding_format="float").data[0].embedding
dot = lambda x, y: sum(p * q for p, q in zip(x, y))
assert dot(a, plain) > 0.99999 and dot(a, b) > 0.5 > dot(a, c) and packed.usage.prompt_tokens == 19, packed.usage
ranked = client.post("/rerank", cast_to=object, body={"query": "When do I pay taxes?", "documents": texts, "top_n": 2})["results"]
assert len(ranked) == 2 and ranked[0]["index"] == 2, ranked

for error, code, call in [
    (openai.NotFoundError, "model_not_found", lambda: chats.create(**ask | {"model": "gpt"})),
    (openai.BadRequestError, "context_length_exceeded", lambda: chats.create(**ask | {"max_completion_tokens": 9000}, stream=True)),
    (openai.BadRequestError, "unsupported_parameter", lambda: chats.create(**ask, reasoning_effort="high")),
    (openai.AuthenticationError, "invalid_api_key", lambda: client.with_options(api_key="wrong").models.list()),
]:
    try:
        sys.exit(f"no {code}: {call()}")
    except error as e:
        assert e.code == code, e
`

func TestOpenAIsClients(t *testing.T) {
	const key = "a test's key"
	dev := device(t)
	model, err := lm.Load(dev, testenv.Model(t, testenv.ChatModel))
	testenv.Must(t, err)
	encoder, err := lm.LoadEncoder(dev, testenv.Model(t, "sentence-transformers/all-MiniLM-L6-v2"))
	testenv.Must(t, err)
	reranker, err := lm.LoadClassifier(dev, testenv.Model(t, "cross-encoder/ms-marco-MiniLM-L6-v2"))
	testenv.Must(t, err)
	url := start(t, server.APIKey(key), server.WithModel("smol", model), server.WithEncoder("mini", encoder), server.WithReranker("marco", reranker),
		server.WithModel("qwen", model, chat.WithTemplate(testenv.ChatTemplate(t, "Qwen3-8B-Q8_0.jinja"))))
	t.Run("Python", func(t *testing.T) { testenv.Python(t, pythonClient, url, key) })
	t.Run("Go", func(t *testing.T) {
		if out, err := exec.CommandContext(t.Context(), "go", "run", "-C", "clients", ".", url, key).CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
	})
}
