// Package lm runs and fine-tunes language models that are stored as Hugging Face stores them.
//
// A [Model] predicts the next token, an [Encoder] turns texts into vectors, and a [Classifier] labels or ranks them.
// All are models in the sense of package nn, so its optimisers, modes and checkpoints apply, and any number of
// goroutines may use one.
//
// Each model_type is a [Family], which builds a [Transformer] of shared parts. [Families] lists those that are
// built in, and [WithFamily] adds your own.
//
// What a folder asks for and this package lacks is an error that names it, and that matches
// [errors.ErrUnsupported]. The models are written in Weft's public API alone.
package lm
