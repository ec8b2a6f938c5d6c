package backend

import (
	"context"
	"strconv"
	"time"
)

// A Group is one device's place among the devices of several processes, its ranks. All ranks run
// the same sequence of [Collective] kernels, and each waits there for the others.
//
// A Group that is also a [Recorder] records the sequences that have a Collective, in its backend's
// stead. Otherwise their steps run one by one.
type Group interface {
	// Rank returns this device's number, from 0, and how many ranks there are.
	Rank() (rank, ranks int)

	// Compile prepares a collective that runs on the device's memory, in order with its other work.
	// If a rank does not take part in time, that run or a later call is an error, and no read gives
	// what was computed from its result.
	Compile(*Collective) (Executable, error)

	// Close waits for the collectives in flight and leaves the group. It comes before the backend's.
	Close() error
}

// A Collective exchanges a dense array with the other ranks of a [Group], in place. All ranks end
// with the same bits. It is compiled by a Group, and never by a Backend.
type Collective struct {
	Kind  Exchange
	Root  int   // of a Broadcast
	DType DType // a compute type other than Bool, if elements are combined
	N     int
}

// Operands returns the array, which is read and written.
func (k *Collective) Operands() []Operand { return []Operand{{DType: k.DType, Strides: []int{1}}} }

// An Exchange says what a [Collective] does.
type Exchange uint8

// The exchanges. The first three combine each element over the ranks.
const (
	AllSum    Exchange = iota
	AllMax             // unspecified where there is a NaN
	AllMin             // likewise
	Broadcast          // all take the array of rank Root
	AllGather          // the array has an equal part for each rank, which all take from that rank
)

// String returns the exchange's name in lower case, such as "all-gather".
func (e Exchange) String() string {
	names := [...]string{"all-sum", "all-max", "all-min", "broadcast", "all-gather"}
	if int(e) >= len(names) {
		return "Exchange(" + strconv.Itoa(int(e)) + ")"
	}
	return names[e]
}

// A Joiner is a Backend with a way of its own to reach its like in other processes.
type Joiner interface {
	// Join returns once every rank has called it.
	Join(Member) (Group, error)
}

// A Member is what a [Joiner] has to know of its process, and its way to the others.
type Member struct {
	Rank, Ranks int
	Timeout     time.Duration // how long a rank waits for the others

	// Meet fills id, on every rank, with what rank 0 has in it. The context ends, with a cause, once
	// any rank has died or called leave.
	Meet func(id []byte) (together context.Context, leave func(), err error)
}
