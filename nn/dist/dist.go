// Package dist trains one model in several processes, each with a device and a share of every batch.
// NVIDIA GPUs exchange their data through NCCL, and other devices through MPI.
//
// A program opens its device with [Open] in place of weft.Open, and distributes its optimiser:
//
//	dev, err := dist.Open("auto")
//	...
//	opt := optim.NewAdamW(model, 3e-4)
//	err = opt.Distribute()
//
// Loaders, checkpoints and train.Fit take their rank from the device. The program is then started once
// for each device, by mpiexec, srun or torchrun. Started by itself, it runs alone and loads neither library.
//
// Every rank must call the functions here, and the optimiser's steps, in the same order.
//
// Like package weft, which it imports, this one makes a binary load the system's C library.
package dist

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/weft-ml/weft"
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/discover"
	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn/dist/internal/mpi"
	"github.com/weft-ml/weft/nn/dist/internal/rendezvous"
	"github.com/weft-ml/weft/ops"
)

// Open is [weft.Open] for a process that may be one of several. If it is, Open waits for the others,
// the name cuda means the GPU of the process's rank on its machine, and auto means that or else the CPU.
// [ops.Device.Rank] then says which process this is, and closing the device leaves the group. Every rank must
// close it before it exits: mpiexec takes one that has not for dead, and kills the others, even during a save.
//
// No rank waits for another longer than the environment variable WEFT_DIST_TIMEOUT says, or 10 minutes.
func Open(name string, options ...weft.Option) (*ops.Device, error) {
	l, err := readLaunch()
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, howToRunAlone)
	}
	if l.ranks == 1 {
		return weft.Open(name, options...)
	}
	dev, err := weft.Open(l.device(name, discover.CountCUDA), slices.Insert(slices.Clone(options), 0, weft.Threads(l.threads()))...)
	if err != nil {
		return nil, fmt.Errorf("rank %d of %d: %w", l.rank, l.ranks, err)
	}
	if err = ranks.Join(dev, l.connect); err == nil {
		err = Barrier(dev) // Whatever connects on first use does so now.
	}
	if err != nil {
		dev.Close()
		return nil, fmt.Errorf("rank %d of %d: %w\n%s and %s make this one of several processes; %s",
			l.rank, l.ranks, err, l.by.rank, l.by.ranks, howToRunAlone)
	}
	return dev, nil
}

const howToRunAlone = "to run alone, set RANK=0 WORLD_SIZE=1"

// device returns the name of this rank's own device.
func (l launch) device(name string, countGPUs func() int) string {
	auto := func() bool { return name == "" || name == "auto" }
	if auto() {
		name = os.Getenv("WEFT_DEVICE")
	}
	if !auto() && name != "cuda" {
		return name
	}
	switch gpus := countGPUs(); {
	case gpus > 0: // Some launchers show each rank only its own.
		return fmt.Sprint("cuda:", l.local%gpus)
	case auto():
		return "cpu"
	}
	return name
}

// threads returns this rank's share of the machine's cores, unless it has been given its own.
func (l launch) threads() int {
	cores, _ := filepath.Glob("/sys/devices/system/cpu/cpu[0-9]*") // fails only on a malformed pattern
	if os.Getenv("GOMAXPROCS") != "" || runtime.NumCPU()*l.locals <= len(cores) {
		return runtime.GOMAXPROCS(0)
	}
	return max(runtime.GOMAXPROCS(0)/l.locals, 1)
}

func (l launch) connect(b backend.Backend) (backend.Group, error) {
	joiner, ok := b.(backend.Joiner)
	if !ok {
		if l.by.noMPI != "" {
			return nil, errors.New(l.by.noMPI + "; for the device " + b.Info().Name + ", use MPICH's mpiexec, or srun")
		}
		return mpi.Start(l.rank, l.ranks, l.timeout)
	}
	address, err := l.address()
	if err != nil {
		return nil, err
	}
	m := backend.Member{Rank: l.rank, Ranks: l.ranks, Timeout: l.timeout, Meet: l.meetByMPI}
	if address != "" {
		m.Meet = rendezvous.Place{Address: address, Job: job(), Rank: l.rank, Ranks: l.ranks, Timeout: l.timeout}.Meet
	}
	return joiner.Join(m)
}

func (l launch) meetByMPI(id []byte) (context.Context, func(), error) {
	world, err := mpi.Start(l.rank, l.ranks, l.timeout)
	if err != nil {
		return nil, nil, fmt.Errorf("%w; with MASTER_ADDR and MASTER_PORT set, GPUs need no MPI", err)
	}
	return world.Meet(id)
}
