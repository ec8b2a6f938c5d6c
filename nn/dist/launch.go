package dist

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"
)

// A launcher is a way to start ranks, known by the variables that it sets.
type launcher struct {
	rank, ranks   string
	local, locals string // the rank on its machine, and how many are there
	noMPI         string // why MPI cannot start under it, if it cannot
}

// One may run within another, as torchrun and mpiexec do in a job of Slurm's, so the innermost come first.
var (
	generic = launcher{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
		"RANK and WORLD_SIZE start only NVIDIA GPUs"}
	openMPI = launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE",
		"the launcher is Open MPI's, which does not have MPICH's ABI"}
	slurm = launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE", ""}
	hydra = launcher{"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", ""}
)

const (
	maxRanks       = 1 << 20
	defaultTimeout = 10 * time.Minute
)

// A launch is what the environment says of this process.
type launch struct {
	by            launcher
	rank, ranks   int
	local, locals int
	timeout       time.Duration
}

func (l launcher) used() bool { return os.Getenv(l.rank) != "" && os.Getenv(l.ranks) != "" }

func (l launcher) place() [2]string { return [2]string{os.Getenv(l.rank), os.Getenv(l.ranks)} }

// typedInSlurmShell reports whether the process was started from a shell of srun --pty. It then has the
// variables of that shell's task, but the step's other tasks do not run it. A task of a later srun has no terminal.
func typedInSlurmShell() bool {
	return os.Getenv("SLURM_PTY_PORT") != "" && os.Getenv("SLURM_TASK_PID") != strconv.Itoa(os.Getpid()) && term.IsTerminal(int(os.Stdin.Fd()))
}

func readLaunch() (l launch, err error) {
	switch {
	case hydra.used() && os.Getenv(hydra.local) != "" && hydra.place() == generic.place():
		l.by = hydra // A script has passed on what mpiexec said.
	case generic.used():
		l.by = generic
	case openMPI.used():
		l.by = openMPI
	case hydra.used() && (os.Getenv(hydra.local) != "" || !slurm.used()): // srun --mpi=pmi2 sets the other two as well.
		l.by = hydra
	case slurm.used() && !typedInSlurmShell():
		l.by = slurm
	case os.Getenv(generic.local) != "" && os.Getenv(generic.ranks) != "" && os.Getenv(generic.ranks) != "1":
		return l, errors.New("WORLD_SIZE and LOCAL_RANK are set, but RANK is not")
	}
	if l.by == (launcher{}) || os.Getenv(l.by.ranks) == "1" {
		return launch{ranks: 1}, nil
	}
	number := func(name string, least, most, unset int) int {
		text := os.Getenv(name)
		n, parseErr := strconv.Atoi(text)
		if text == "" {
			return unset
		} else if err == nil && (parseErr != nil || n < least || n > most) {
			err = fmt.Errorf("%s is %.20q, and must be a number from %d to %d", name, text, least, most)
		}
		return n
	}
	l.ranks = number(l.by.ranks, 1, maxRanks, 1)
	l.rank = number(l.by.rank, 0, l.ranks-1, 0)
	l.local, l.locals = number(l.by.local, 0, maxRanks, l.rank), number(l.by.locals, 1, maxRanks, 1)
	if err != nil {
		return l, err
	}
	text := cmp.Or(os.Getenv("WEFT_DIST_TIMEOUT"), defaultTimeout.String())
	if l.timeout, err = time.ParseDuration(text); err != nil || l.timeout <= 0 {
		return l, fmt.Errorf("WEFT_DIST_TIMEOUT is %.20q, and must be a time such as 90s or 10m", text)
	}
	return l, nil
}

// job returns what tells this job's processes from those of another.
func job() string {
	return strings.Join([]string{os.Getenv("WEFT_DIST_JOB"), os.Getenv("TORCHELASTIC_RUN_ID"), os.Getenv("SLURM_JOB_ID")}, "\x00")
}

// address returns where rank 0 waits for the others, or nothing if MPI is to introduce them.
func (l launch) address() (string, error) {
	host, port := os.Getenv("MASTER_ADDR"), os.Getenv("MASTER_PORT")
	switch {
	case l.by == slurm:
		host, port = cmp.Or(host, firstNode(os.Getenv("SLURM_STEP_NODELIST"))), cmp.Or(port, slurmPort())
	case l.by == hydra && (host == "" || port == ""):
		return "", nil
	}
	if host == "" || port == "" {
		return "", fmt.Errorf("%s is set, so MASTER_ADDR and MASTER_PORT must say where rank 0 is", l.by.ranks)
	}
	n, err := strconv.Atoi(port)
	if os.Getenv("TORCHELASTIC_USE_AGENT_STORE") == "True" { // torchrun listens on MASTER_PORT itself.
		n++
	}
	if err != nil || n < 1 || n > 65535 {
		return "", fmt.Errorf("MASTER_PORT is %.20q, which is not a port", port)
	}
	return net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(n)), nil
}

// firstNode returns the first of a list of Slurm's, such as gpu03 of "gpu[03-05,09],login1".
func firstNode(list string) (node string) {
	for {
		end := strings.IndexAny(list+",", "[,")
		node += list[:end]
		ranges, rest, ok := strings.Cut(list[end:], "]")
		if !ok || ranges[0] != '[' {
			return node
		}
		node, list = node+ranges[1:strings.IndexAny(ranges+",", "-,")], rest
	}
}

// slurmPort returns a port below the ephemeral ones, which steps that share a node are unlikely to share.
func slurmPort() string {
	job, _ := strconv.ParseUint(os.Getenv("SLURM_JOB_ID"), 10, 32)
	step, _ := strconv.ParseUint(os.Getenv("SLURM_STEP_ID"), 10, 32)
	return strconv.FormatUint(20000+(job+1009*step)%10000, 10)
}
