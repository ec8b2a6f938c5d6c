// Package nn has the layers and losses of neural networks, and finds, saves and loads the
// parameters of models made of them.
//
// A model is a plain struct. Its exported fields hold layers, Vars, and structs, slices and maps of
// them, which get the names that PyTorch would give: Blocks[0].QKV.Weight is "blocks.0.qkv.weight".
// A field's tag can say otherwise:
//
//	Head  *nn.Linear `weft:"lm_head"` // has this name
//	Count *ops.Var   `weft:",buffer"` // is saved and loaded, but not trained
//	Body  nn.Sequence `weft:",inline"` // adds no name of its own, like an embedded struct
//	Other *Model     `weft:"-"`       // is no part of the model
//
// A Var behind an unexported field would never train, so it is an error. One that only a function,
// a channel or an atomic.Pointer holds cannot be seen at all.
//
// Training, evaluation and precision are a [Mode] of a model value. [Eval], [Train] and [Mixed]
// return views that share the model's Vars, so one goroutine can serve while another trains.
//
// Mistakes in a program panic with an [*ops.Error], as in package ops. Of Weft's public packages, this
// one imports only that and autograd.
package nn
