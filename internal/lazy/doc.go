// Package lazy is the evaluator. Package ops builds a [Node] for each operation; this package decides
// when nodes are computed, finds or compiles the plan for them, runs it, and keeps the versions of Vars
// and the history that gradients need. It knows no operation by name.
//
// In the order that an evaluation meets them:
//
//	evaluate   the steps of one evaluation, and its locks
//	walk       turns the nodes behind a request into the key of a plan and its arguments
//	keep       adds the temporaries that the program goes on using
//	split      cuts a long loop into pieces that share a plan
//	draft      turns a walk into the graph that package compile takes
//	plans      the plan cache
//	run        gives results their memory, launches the plan, and publishes the outcome
//
// Beside those, var and deferred have the versions of Vars and the writes that wait, history what a
// gradient goes through, body the traced turn of a loop, replay a way to repeat a walk, and budget and census the rule
// that bounds the memory of unevaluated work and history.
//
// Locks are taken in this order: budget.enforcing, Evaluator.waiting, Evaluator.running, Evaluator.graph, and then either
// budget.mu or Var.mu.
//
// The package imports only backend and internal packages below it.
package lazy
