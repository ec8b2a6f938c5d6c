export CGO_ENABLED = 0

PLATFORMS = linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64
STATIC = linux-amd64 linux-arm64

.PHONY: build test models fuzz soak check bench bench-embed bench-generation check-gguf onnx generate api ci dist clean

build: ## The command, as build/weft.
	go build -o build/ ./cmd/weft

test:
	go test ./...

models: ## Every real model that a test uses, into Hugging Face's cache. Tests skip those that are not there.
	go run ./internal/test/fetch -all

FUZZTIME = 10m

# Left alone, Go spends up to a minute on shrinking each new input, which is most of the time.
fuzz: ## Each fuzz target in turn, for FUZZTIME.
	git grep -o '^func Fuzz[A-Za-z0-9]*' -- '*_test.go' | while IFS=' :' read -r file _ target; do \
		go test -C "$$(dirname "$$file")" -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 50x || exit; \
	done

soak: ## The evaluator against an eager interpreter, on 100,000 random programs.
	go test ./ops -run RandomPrograms -programs 100000 -timeout 0

.PHONY: soak-serving bench-serving check-schemas

soak-serving: ## 200 clients of a server for ten minutes, a third of which hang up or stall, under a memory limit.
	go test ./nn/lm/server -run Soak -v -timeout 0 -soak 10m -clients 200

# For example: make bench-serving SERVING='-model model.gguf -peer llama-server', or SERVING='-streams 64'
bench-serving: ## Tokens a second over HTTP, and the time of a second turn.
	go test ./nn/lm/server -run '^$$' -bench . -timeout 0 $(SERVING)

check-schemas: ## 200 answers of a real model over 20 JSON Schemas.
	go test ./nn/lm/chat -run FollowsSchemas -v -timeout 0 -answers 10

check: build ## The conformance suite, on the device that WEFT_DEVICE names or the best there is.
	build/weft check

bench: build
	build/weft bench

TEXT ?= $(WEFT_TESTDATA)/tinyshakespeare.txt

bench-embed: ## Embedding the sentences of TEXT, beside a WEFT_TRANSFORMERS that has sentence-transformers and onnxruntime.
	go build -o build/ ./bench/embed
	$(or $(WEFT_TRANSFORMERS),python3) bench/embed_bench.py build/embed $(TEXT)

PYTHON ?= python3

bench-generation: ## Generation beside llama.cpp, with a PYTHON that has llama-cpp-python and gguf.
	go build -o build/ ./bench/generation
	$(PYTHON) bench/generation/compare.py

check-gguf: build ## Tokens, perplexity and quantisation beside llama.cpp, likewise, on the file that TEXT names.
	go build -o build/ ./bench/generation
	$(PYTHON) bench/generation/quality.py --text $(TEXT) HuggingFaceTB/SmolLM2-135M-Instruct

onnx: build ## Real ONNX models beside ONNX Runtime: their speed, and then their outputs. The PYTHON needs what bench/onnx_bench.py says.
	$(PYTHON) bench/onnx_bench.py time
	$(PYTHON) bench/onnx_bench.py check

generate: ## The assembly of the CPU backend.
	go generate ./...

api: ## The listing of the exported API, which shows a change to it in review.
	go test ./internal/test/surface -run API -update

ci:
	.ci/run

dist: $(PLATFORMS:%=dist/%) $(STATIC:%=dist/%-static) ## The command for each platform, under dist/.

platform = $(subst -, ,$*)

dist/%: FORCE
	GOOS=$(word 1,$(platform)) GOARCH=$(word 2,$(platform)) \
		go build $(if $(filter static,$(platform)),-tags weft_cpu) -trimpath -ldflags='-s -w' -o $@/ ./cmd/weft

FORCE:

clean:
	rm -rf build dist
