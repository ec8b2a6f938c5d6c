// Package lm runs and fine-tunes language models that are stored as Hugging Face stores them.
//
// A [Model] predicts the next token: GPT-2, Llama 2 and 3, SmolLM, Qwen2 or Qwen3. An [Encoder] is
// BERT, and turns texts into vectors. Both are models in the sense of package nn, so its optimisers,
// modes and checkpoints apply, and any number of goroutines may use one.
//
// What a folder asks for and this package lacks is an error that names it, and that matches
// [errors.ErrUnsupported]. The models are written in Weft's public API alone.
package lm
