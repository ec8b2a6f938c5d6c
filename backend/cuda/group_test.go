package cuda

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/backend/cuda/internal/cu"
	"github.com/weft-ml/weft/internal/training/ranks"
	"github.com/weft-ml/weft/nn/optim"
	"github.com/weft-ml/weft/ops"
)

// onTwoRanks runs f on the devices of a fake network, side by side.
func onTwoRanks(t *testing.T, timeout time.Duration, f func(r *fakeRank, dev *ops.Device)) {
	var running sync.WaitGroup
	for _, r := range newFakeNetwork(t, 2).ranks {
		dev := ops.NewDevice(must(New(0, r.option))(t))
		if err := ranks.Join(dev, func(b backend.Backend) (backend.Group, error) { return b.(backend.Joiner).Join(r.member(timeout)) }); err != nil {
			t.Fatal(err)
		}
		running.Go(func() {
			f(r, dev)
			dev.Close()
			if r.checkReleased(); r.released.Load() != 1 {
				t.Errorf("the communicator was released %d times", r.released.Load())
			}
		})
	}
	running.Wait()
}

func wantValues(t *testing.T, x ops.Value, want ...float32) {
	t.Helper()
	if got, err := ops.ToSlice[float32](x); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
}

// Rank 1's plan changes twice, so that one rank replays graphs while the other compiles or tunes.
func TestCollectivesRunBesideGraphs(t *testing.T) {
	onTwoRanks(t, time.Minute, func(r *fakeRank, dev *ops.Device) {
		for step := range 6 {
			x := ops.FromSlice(dev, []float32{float32(step), float32(10 * r.rank)})
			if r.rank == 1 && step == 3 {
				x = x.Abs()
			}
			first := x.Mul(2)
			slow := x.Expand(32, 2).CumSum(0).CumSum(0).CumSum(0).Narrow(0, 0, 1).Reshape(2)
			round := dev.NewRound(0)
			sum := round.Exchange(backend.AllSum, 0, first).Expand(32, 2).Add(1)
			round.Exchange(backend.AllMin, 0, x) // unused
			all, second := round.Exchange(backend.AllGather, 0, slow), round.Exchange(backend.Broadcast, 1, slow)
			if err := round.Update(nil, sum, all, second); err != nil {
				t.Error(err)
			}
			s := float32(step)
			wantValues(t, sum, slices.Repeat([]float32{4*s + 1, 21}, 32)...)
			wantValues(t, all, s, 0, s, 10)
			wantValues(t, second, s, 10)
		}
		if r.overlaps == 0 {
			t.Errorf("rank %d ran no graph beside a collective", r.rank)
		}
	})
}

// A GPU reports a failure a call late, and that call makes no step either. All ranks must skip alike.
func TestAStepThatFailsOnOneGPUIsMadeOnNone(t *testing.T) {
	onTwoRanks(t, time.Minute, func(r *fakeRank, dev *ops.Device) {
		w := ops.NewVar(ops.Full(dev, ops.F32, 7*r.rank, 2))
		opt := optim.NewSGD(w, 1, optim.ClipNorm(100))
		if err := opt.Distribute(); err != nil {
			t.Error(err)
		}
		var outcomes string
		for step := range 8 {
			label := r.rank
			if r.rank == 1 && step == 1 {
				label = 2
			}
			loss := w.Tensor().IndexSelect(0, ops.FromSlice(dev, []int{label})).Sum()
			if r.rank == 0 && step == 4 {
				loss = nil
			}
			switch err := opt.Minimize(loss); {
			case err == nil:
				outcomes += "."
			case errors.Is(err, ops.ErrPeer):
				outcomes += "p"
			default:
				outcomes += "E"
			}
		}
		if want := []string{"..p.EE..", "..E..p.."}[r.rank]; outcomes != want || opt.Err() != nil || opt.Steps() != 4 {
			t.Errorf("rank %d: the outcomes are %s, want %s, and there were %d steps", r.rank, outcomes, want, opt.Steps())
		}
		wantValues(t, w, -2, -2)
	})
}

func TestALostRankIsAnErrorAndNoResult(t *testing.T) {
	defer func(was time.Duration) { grace = was }(grace)
	grace = 50 * time.Millisecond
	for _, c := range []struct {
		want    string
		timeout time.Duration
		happen  func(r *fakeRank, dev *ops.Device)
	}{
		{"did not answer within 100ms", 100 * time.Millisecond, func(*fakeRank, *ops.Device) {}},
		{"it died", time.Minute, func(r *fakeRank, _ *ops.Device) { r.net.end(errors.New("it died")) }},
		{"NCCL: as the test asked", time.Minute, func(r *fakeRank, _ *ops.Device) {
			r.broken.Store(true)
			<-r.aborted
		}},
	} {
		onTwoRanks(t, c.timeout, func(r *fakeRank, dev *ops.Device) {
			if r.rank == 1 {
				<-r.net.ranks[0].aborted
				return
			}
			sum, err := ranks.Exchange(backend.AllSum, 0, ops.Ones(dev, ops.F32))
			if err == nil {
				c.happen(r, dev)
				_, err = sum.Item()
			}
			wantError(t, err, c.want)
			wantError(t, ops.Eval(ops.Ones(dev, ops.F32)), c.want)
		})
	}
}

// NCCL connects the ranks in their first collective, and waits for them again at the end.
func TestACallThatWaitsForALostRankIsAborted(t *testing.T) {
	defer func(was time.Duration) { grace = was }(grace)
	grace = 500 * time.Millisecond
	for _, call := range []string{"ncclAllReduce", "ncclCommFinalize"} {
		onTwoRanks(t, 500*time.Millisecond, func(r *fakeRank, dev *ops.Device) {
			if r.stalls = call; call == "ncclAllReduce" {
				sum, err := ranks.Exchange(backend.AllSum, 0, ops.Ones(dev, ops.F32))
				if err == nil {
					_, err = sum.Item()
				}
				wantError(t, err, "the group is lost")
			}
			dev.Close()
			select {
			case <-r.aborted:
			default:
				t.Errorf("%s was left waiting", call)
			}
		})
	}
}

func TestJoinSaysWhatIsMissing(t *testing.T) {
	for want, lib := range map[string]func(r *fakeRank) (cu.Library, error){
		"NCCL could not be loaded":                       func(*fakeRank) (cu.Library, error) { return nil, errors.New("libnccl.so.2") },
		"NCCL is too old, since it lacks ncclGetVersion": func(r *fakeRank) (cu.Library, error) { return r.fake.lookup, nil },
		"did not connect the ranks within 10ms": func(r *fakeRank) (cu.Library, error) {
			r.stalls = "ncclCommInitRankConfig"
			return r.lookup, nil
		},
	} {
		r := newFakeNetwork(t, 2).ranks[0]
		b := must(New(0, r.option, func(c *config) { c.openNCCL = func() (cu.Library, error) { return lib(r) } }))(t)
		_, err := b.(backend.Joiner).Join(r.member(10 * time.Millisecond))
		wantError(t, err, want)
		if r.stalls != "" && r.released.Load() != 1 {
			t.Error("the communicator that never joined was not aborted")
		}
		if err := b.Close(); err != nil {
			t.Error(err)
		}
	}
}
