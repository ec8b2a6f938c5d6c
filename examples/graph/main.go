// Graph teaches a message-passing network how far each node of a random graph is from a marked one. Every graph has
// its own size, and a batch is several of them side by side, as one graph.
package main

import (
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

const hidden, hops = 32, 3 // The classes are the distances from 0 to hops, and then anything farther.

func main() {
	epochs := flag.Int("epochs", 10, "passes over the 16 batches of 16 graphs")
	device := flag.String("device", "auto", "where to compute: auto, cpu or cuda")
	flag.Parse()
	if err := run(os.Stdout, *device, *epochs); err != nil {
		log.Fatal(err)
	}
}

type network struct {
	Embed            *nn.Embedding
	Messages, Update []*nn.Linear
	Head             *nn.Linear
}

// Forward returns the logits of each node. Edge i goes from node from[i] to node to[i].
func (m *network) Forward(marked, from, to *ops.Tensor) *ops.Tensor {
	h := m.Embed.Forward(marked)
	for i := range hops {
		sent := m.Messages[i].Forward(h).IndexSelect(0, from)
		most := ops.ZerosLike(h).IndexReduce(0, to, sent, ops.ReduceMax|ops.WithoutSelf)
		mean := ops.ZerosLike(h).IndexReduce(0, to, sent, ops.ReduceMean|ops.WithoutSelf)
		h = h.Add(m.Update[i].Forward(ops.Concat(1, h, most, mean)).ReLU())
	}
	return m.Head.Forward(h)
}

type batch struct{ marked, from, to, distance *ops.Tensor }

// draw makes graphs of 8 to 40 nodes, with as many edges each way.
func draw(dev *ops.Device, r *rand.Rand, graphs int) batch {
	var from, to, distance []int
	for range graphs {
		first, n := len(distance), 8+r.IntN(33)
		for i := range n {
			a, b := first+r.IntN(n), first+r.IntN(n)
			from, to, distance = append(from, a, b), append(to, b, a), append(distance, min(i, 1)*(hops+1))
		}
	}
	for range hops {
		for i := range from {
			distance[to[i]] = min(distance[to[i]], distance[from[i]]+1)
		}
	}
	labels := ops.FromSlice(dev, distance)
	return batch{labels.Eq(0).Cast(ops.I64), ops.FromSlice(dev, from), ops.FromSlice(dev, to), labels}
}

func run(w io.Writer, device string, epochs int) error {
	dev, err := weft.Open(device)
	if err != nil {
		return err
	}
	defer dev.Close()
	rng, r := ops.NewRNG(dev, 1), rand.New(rand.NewPCG(1, 2))
	model := &network{Embed: nn.NewEmbedding(rng, 2, hidden), Head: nn.NewLinear(rng, hidden, hops+2)}
	for range hops {
		model.Messages = append(model.Messages, nn.NewLinear(rng, hidden, hidden))
		model.Update = append(model.Update, nn.NewLinear(rng, 3*hidden, hidden))
	}
	batches := make([]batch, 16)
	for i := range batches {
		batches[i] = draw(dev, r, 16)
	}
	opt := optim.NewAdam(model, 3e-3)
	for range epochs {
		for _, b := range batches {
			if err := opt.Minimize(nn.CrossEntropy(model.Forward(b.marked, b.from, b.to), b.distance)); err != nil {
				return err
			}
		}
	}

	b := draw(dev, r, 500)
	right, err := model.Forward(b.marked, b.from, b.to).ArgMax(1).Eq(b.distance).Cast(ops.F32).Mean().Item()
	if err == nil {
		fmt.Fprintf(w, "%.1f%% of the nodes of 500 new graphs get the right distance\n", 100*right)
	}
	return err
}
