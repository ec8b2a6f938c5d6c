// Package onnx runs, trains and writes ONNX models, with no cgo.
//
// [Load] turns a file's graph into Weft's own operations, so the [Model] runs on any device, and is a model
// in the sense of package nn: an optimiser trains its weights, and nn.Clone moves it. [Model.Run] goes from host
// arrays to host arrays, and [Model.Call] from tensors to tensors that have gradients. [Model.Save] writes an imported
// model with its present weights, and [Export] the forward pass of any other.
//
// The error for an operator, an attribute or a type that is not supported matches [errors.ErrUnsupported], and that
// for a file that stops short [io.ErrUnexpectedEOF].
package onnx
