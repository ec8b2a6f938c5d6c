package dist

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-ml/weft/autograd"
	"github.com/weft-ml/weft/backend"
	"github.com/weft-ml/weft/internal/discover"
	"github.com/weft-ml/weft/internal/test/testenv"
	"github.com/weft-ml/weft/nn"
	"github.com/weft-ml/weft/ops"
)

// The tests named TestAsRank run in processes that the others start, with this variable set to a folder.
const sharedFolder = "WEFT_TEST_AS_RANK"

func asRank(t *testing.T) *ops.Device {
	if os.Getenv(sharedFolder) == "" {
		t.Skip("another test runs this one in several processes")
	}
	dev, err := Open("auto")
	testenv.Must(t, err)
	t.Cleanup(func() { dev.Close() })
	return dev
}

// underMPI runs a test on several ranks, and returns what they print.
func underMPI(t *testing.T, ranks int, test string, env ...string) (string, error) {
	cmd := testenv.MPIExec(t, ranks, "-test.run=^"+test+"$")
	cmd.Env = append(append(cmd.Env, sharedFolder+"="+t.TempDir()), env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestThreeRanksOnMPI(t *testing.T) {
	if out, err := underMPI(t, 3, "TestAsRank"); err != nil || strings.Count(out, "PASS") != 3 {
		t.Errorf("%v\n%s", err, out)
	}
}

func freePort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}

// NCCL refuses two ranks on one card, unless it takes them for two machines.
func TestTwoRanksOnNCCL(t *testing.T) {
	if discover.CountCUDA() == 0 {
		t.Skip("needs a GPU")
	}
	outputs, dir, port := make([]string, 2), t.TempDir(), freePort(t)
	var running sync.WaitGroup
	for rank := range outputs {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestAsRank$")
		cmd.Env = append(os.Environ(), sharedFolder+"="+dir, "WEFT_DEVICE=cuda", "WEFT_DIST_TIMEOUT=1m",
			"WORLD_SIZE=2", fmt.Sprint("RANK=", rank), "MASTER_ADDR=127.0.0.1", fmt.Sprint("MASTER_PORT=", port),
			fmt.Sprint("NCCL_HOSTID=host", rank), "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1")
		running.Go(func() {
			out, _ := cmd.CombinedOutput() // It ends in PASS unless it failed.
			outputs[rank] = string(out)
		})
	}
	running.Wait()
	for rank, out := range outputs {
		if strings.Contains(out, "NCCL could not be loaded") {
			t.Skip(out)
		} else if !strings.HasSuffix(out, "PASS\n") {
			t.Errorf("rank %d:\n%s", rank, out)
		}
	}
}

func TestAsRank(t *testing.T) {
	dev := asRank(t)
	for _, c := range []struct {
		name string
		test func(*testing.T, *ops.Device)
	}{
		{"collectives", collectives}, {"failed collectives", failedCollectives}, {"random", randomStreams},
		{"optimisers", optimisersMatchOneDevice}, {"overlap", overlap},
		{"failed steps", failedSteps}, {"overflow", overflow}, {"other models", otherModels},
		{"loader", loaderShares}, {"Fit", fitMatchesOneDevice}, {"buffers", fitSharesBuffers},
		{"a part", fitSharesWhatItDoesNotTrain}, {"ignored labels", ignoredLabels}, {"cancelled", cancelledEvaluation},
		{"a failed evaluation", failedEvaluation}, {"saves", saves}, {"half weights", halfWeights},
		{"uneven labels", unevenLabels},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(t, dev) })
		testenv.Must(t, Barrier(dev)) // A failure may have left the ranks out of step.
	}
}

func TestAlone(t *testing.T) {
	dev, err := Open("cpu")
	testenv.Must(t, err)
	defer dev.Close()
	collectives(t, dev)
	if maps, _ := os.ReadFile("/proc/self/maps"); dev.Ranks() != 1 || strings.Contains(string(maps), "libmpi") || strings.Contains(string(maps), "libnccl") {
		t.Errorf("there are %d ranks, or a library was loaded", dev.Ranks())
	}
}

func values(t *testing.T, x ops.Value) []float64 {
	t.Helper()
	all, err := ops.ToSlice[float64](x.Tensor().Cast(ops.F64))
	testenv.Must(t, err)
	return all
}

func collectives(t *testing.T, dev *ops.Device) {
	n := float64(dev.Ranks())
	for _, dtype := range []ops.DType{ops.F32, ops.F64, ops.BF16, ops.I32, ops.I64, ops.U32, ops.U8} {
		x := ops.FromSlice(dev, []int{dev.Rank() + 1, 5, 6, 7}, 2, 2).Cast(dtype).Transpose(0, 1)
		check := func(name string, want ...float64) func(*ops.Tensor, error) {
			return func(got *ops.Tensor, err error) {
				t.Helper()
				if testenv.Must(t, err); got.DType() != dtype || !slices.Equal(values(t, got), want) {
					t.Errorf("%s of %v: got %v, want %v", name, dtype, got, want)
				}
			}
		}
		check("Sum", n*(n+1)/2, 6*n, 5*n, 7*n)(AllReduce(x, Sum))
		check("Max", n, 6, 5, 7)(AllReduce(x, Max))
		check("Min", 1, 6, 5, 7)(AllReduce(x, Min))
		if dtype.IsFloat() {
			check("Mean", (n+1)/2, 6, 5, 7)(AllReduce(x, Mean))
		}
		check("Broadcast", n, 6, 5, 7)(Broadcast(x, dev.Ranks()-1))
		var all []float64
		for rank := range dev.Ranks() {
			all = append(all, float64(rank+1), 6, 5, 7)
		}
		check("AllGather", all...)(AllGather(x))
		check("an empty Sum")(AllReduce(x.Narrow(0, 0, 0), Sum))
	}

	const long = 6 << 20 // bytes that MPI gathers from three ranks in two pieces
	all, err := AllGather(ops.Arange(dev, ops.I32, dev.Rank()*long/4, (dev.Rank()+1)*long/4, 1))
	testenv.Must(t, err)
	if wrong := values(t, all.Ne(ops.Arange(dev, ops.I32, 0, all.Numel(), 1).Reshape(dev.Ranks(), -1)).Any()); wrong[0] != 0 {
		t.Error("a long AllGather is wrong")
	}

	w := ops.NewVar(ops.Ones(dev, ops.F32))
	sum, err := AllReduce(w, Sum)
	testenv.Must(t, err)
	testenv.WantError(t, ops.Try(func() { autograd.Grad(sum, w) }), "gradients do not pass between ranks")
	testenv.WantError(t, ops.Try(func() { _, _ = Broadcast(w, dev.Ranks()) }), "there is no rank")
	testenv.WantError(t, ops.Try(func() { _, _ = AllReduce(w.Tensor().Cast(ops.I32), Mean) }), "for floats, Mean")
	testenv.Must(t, Barrier(dev))
}

// wantFault checks that rank 1 has its own error, and the others are told of it.
func wantFault(t *testing.T, dev *ops.Device, err error, own string) {
	t.Helper()
	if dev.Rank() == 1 {
		testenv.WantError(t, err, own)
	} else if testenv.WantError(t, err, "(rank 1)"); !errors.Is(err, ops.ErrPeer) {
		t.Errorf("%v is no ErrPeer", err)
	}
}

func failedCollectives(t *testing.T, dev *ops.Device) {
	x := ops.FromSlice(dev, []float32{1})
	if dev.Rank() == 1 {
		x.Free()
	}
	sum, err := AllReduce(x, Sum)
	if err == nil {
		_, err = sum.Item()
	}
	wantFault(t, dev, err, "used after Free")

	round := dev.NewRound(0)
	inside := round.Exchange(0, 0, ops.Ones(dev, ops.F32))
	testenv.WantError(t, ops.Eval(inside), "outside its round")
	testenv.Must(t, round.Update(nil))
	testenv.WantError(t, ops.Eval(inside), "outside its round")
}

func randomStreams(t *testing.T, dev *ops.Device) {
	all, err := AllGather(ops.NewRNG(dev, 1).Rand(ops.F32))
	testenv.Must(t, err)
	got := values(t, all)
	if alone := values(t, ops.NewRNG(openAlone(t), 1).Rand(ops.F32)); got[0] != alone[0] || got[1] == got[0] {
		t.Errorf("the ranks drew %v, and a device alone %v", got, alone)
	}
	wantWeights(t, nn.NewLinear(ops.NewRNG(dev, 1), 3, 2), weights(t, nn.NewLinear(ops.NewRNG(openAlone(t), 1), 3, 2)), 1e-6)
}

func TestAsRankThatIsLost(t *testing.T) {
	dev := asRank(t)
	size, how := 1, os.Getenv("HOW")
	if dev.Rank() == 1 {
		switch how {
		case "leaves":
			return
		case "stalls":
			time.Sleep(time.Minute)
		case "differs":
			size = 2
		case "panics": // MPI must have left Go its SIGSEGV.
			defer func() { fmt.Println("recovered:", recover()) }()
			fmt.Println((*ops.Device)(nil).Rank())
		}
	}
	sum, err := AllReduce(ops.Ones(dev, ops.F32, size), Sum)
	if err == nil {
		err = Barrier(sum.Device())
	}
	fmt.Println(err)
}

func TestNoRankHangs(t *testing.T) {
	for how, want := range map[string]string{
		"leaves": "rank 1 has ended", "stalls": "did not answer within 1.5s", "differs": "the ranks are out of step",
		"panics": "recovered: runtime error: invalid memory address",
	} {
		timeout := "WEFT_DIST_TIMEOUT=1m"
		if how == "stalls" {
			timeout = "WEFT_DIST_TIMEOUT=1.5s"
		}
		start := time.Now()
		if out, _ := underMPI(t, 2, "TestAsRankThatIsLost", "HOW="+how, timeout); !strings.Contains(out, want) || time.Since(start) > 30*time.Second {
			t.Errorf("a rank %s: want %q, and after %v got\n%s", how, want, time.Since(start), out)
		}
	}
}

func setenv(t *testing.T, settings string) {
	for setting := range strings.FieldsSeq(settings) {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	for env, want := range map[string]string{
		"WORLD_SIZE=2 LOCAL_RANK=0":                      "but RANK is not; to run alone, set",
		"WORLD_SIZE=2 RANK=0":                            "RANK and WORLD_SIZE make this one of several processes; to run alone, set",
		"WORLD_SIZE=2 RANK=2":                            `RANK is "2", and must be a number from 0 to 1`,
		"WORLD_SIZE=two RANK=0":                          `WORLD_SIZE is "two"`,
		"WORLD_SIZE=2 RANK=0 WEFT_DIST_TIMEOUT=5":        "a time such as 90s",
		"WORLD_SIZE=2 RANK=1":                            "rank 1 of 2: RANK and WORLD_SIZE start only NVIDIA GPUs",
		"OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=0":  "Open MPI's, which does not have MPICH's ABI",
		"PMI_SIZE=2 PMI_RANK=0 WEFT_MPI_LIBRARY=none.so": "rank 0 of 2: MPI: ",
	} {
		t.Run(env, func(t *testing.T) {
			setenv(t, env)
			_, err := Open("cpu")
			testenv.WantError(t, err, want)
		})
	}
}

// A joiner is a backend that only meets the others.
type joiner struct {
	backend.Backend
	id []byte
}

func (j joiner) Join(m backend.Member) (backend.Group, error) {
	_, leave, err := m.Meet(j.id)
	if err == nil {
		leave()
	}
	return nil, err
}

func TestGPUsMeetAtTheMaster(t *testing.T) {
	setenv(t, fmt.Sprint("WORLD_SIZE=2 WEFT_DIST_TIMEOUT=1m MASTER_ADDR=127.0.0.1 MASTER_PORT=", freePort(t)))
	ids := [][]byte{[]byte("name"), make([]byte, 4)}
	var running sync.WaitGroup
	for rank, id := range ids {
		t.Setenv("RANK", strconv.Itoa(rank))
		l, err := readLaunch()
		testenv.Must(t, err)
		running.Go(func() {
			if _, err := l.connect(joiner{id: id}); err != nil || string(id) != "name" {
				t.Errorf("rank %d got %q and %v", rank, id, err)
			}
		})
	}
	running.Wait()
}

func TestLaunchers(t *testing.T) {
	const srun = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 SLURM_STEP_NODELIST=gpu[03-04] SLURM_JOB_ID=123456 SLURM_STEP_ID=0 "
	for env, want := range map[string]string{
		"":                              "0 1 cuda:0 ",
		"SLURM_PROCID=0 SLURM_NTASKS=8": "0 1 cuda:0 ", // a batch script
		"RANK=3":                        "0 1 cuda:0 ",
		"WORLD_SIZE=8 MASTER_ADDR=a":    "0 1 cuda:0 ",
		"RANK=first WORLD_SIZE=1 LOCAL_RANK=-1 WEFT_DIST_TIMEOUT=0":   "0 1 cuda:0 ",
		"RANK=1 WORLD_SIZE=2 PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1": "1 2 cuda:1 ", // by MPI
		srun:                           "5 8 cuda:1 gpu03:23456",
		srun + "PMI_RANK=5 PMI_SIZE=8": "5 8 cuda:1 gpu03:23456",
		srun + "MASTER_ADDR=::1":       "5 8 cuda:1 [::1]:23456",
		srun + "WEFT_DEVICE=cuda:3":    "5 8 cuda:3 gpu03:23456",
		srun + "PMI_RANK=3 PMI_SIZE=16 MPI_LOCALRANKID=3":                                   "3 16 cuda:3 ",
		srun + "RANK=6 WORLD_SIZE=9 LOCAL_RANK=2 MASTER_ADDR=a MASTER_PORT=7":               "6 9 cuda:2 a:7",
		"RANK=6 WORLD_SIZE=9 MASTER_ADDR=a MASTER_PORT=7 TORCHELASTIC_USE_AGENT_STORE=True": "6 9 cuda:2 a:8",
		"RANK=1 WORLD_SIZE=2 MASTER_ADDR=a":                                                 "1 2 cuda:1 WORLD_SIZE is set, so MASTER_ADDR and MASTER_PORT must say where rank 0 is",
		"RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=65536":                               `1 2 cuda:1 MASTER_PORT is "65536", which is not a port`,
	} {
		t.Run(strconv.Itoa(len(env)), func(t *testing.T) {
			setenv(t, "WEFT_DEVICE= "+env)
			l, err := readLaunch()
			testenv.Must(t, err)
			var address string
			if l.ranks > 1 {
				if address, err = l.address(); err != nil {
					address = err.Error()
				}
			}
			if got := fmt.Sprint(l.rank, l.ranks, " ", l.device("auto", func() int { return 4 }), " ", address); got != want {
				t.Errorf("%s: got %q, want %q", env, got, want)
			}
		})
	}
	for list, want := range map[string]string{
		"": "", "a": "a", "a1,b[2-3]": "a1", "gpu[007,009-010],b": "gpu007", "r[1-2]n[4]-ib": "r1n4-ib", "a-b[": "a-b", "a[]": "a",
	} {
		if got := firstNode(list); got != want {
			t.Errorf("the first of %q is %q, want %q", list, got, want)
		}
	}
}

func TestAShellOfSrunIsNoRank(t *testing.T) {
	terminal, err := os.Open("/dev/ptmx")
	if err != nil {
		t.Skip(err)
	}
	defer terminal.Close()
	defer func(stdin *os.File) { os.Stdin = stdin }(os.Stdin)
	null, err := os.Open(os.DevNull)
	testenv.Must(t, err)
	defer null.Close()
	setenv(t, "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=8 PMI_RANK=0 PMI_SIZE=8 SLURM_PTY_PORT=4000")
	for _, c := range []struct {
		stdin       *os.File
		task, ranks int
	}{{terminal, os.Getppid(), 1}, {terminal, os.Getpid(), 8}, {null, os.Getppid(), 8}} {
		os.Stdin = c.stdin
		t.Setenv("SLURM_TASK_PID", strconv.Itoa(c.task))
		if l, err := readLaunch(); err != nil || l.ranks != c.ranks {
			t.Errorf("reading %s as the task or its child, there are %d ranks, want %d: %v", c.stdin.Name(), l.ranks, c.ranks, err)
		}
	}
}
