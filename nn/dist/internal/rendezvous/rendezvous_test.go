package rendezvous

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/weft-ml/weft/internal/test/testenv"
)

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func newPlace(t *testing.T, ranks int, timeout time.Duration) Place {
	listener := listen(t)
	listener.Close()
	return Place{Address: listener.Addr().String(), Job: "job", Ranks: ranks, Timeout: timeout}
}

type outcome struct {
	id       string
	together context.Context
	leave    func()
	err      error
}

func meet(p Place, rank int) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		p.Rank = rank
		id := []byte(fmt.Sprint("from ", rank))
		together, leave, err := p.Meet(id)
		done <- outcome{string(id), together, leave, err}
	}()
	return done
}

func TestRanksMeetAmongStrays(t *testing.T) {
	p := newPlace(t, 3, time.Minute)
	early := meet(p, 1)
	host := meet(p, 0)

	otherJob, otherSize := p, p
	otherJob.Job, otherSize.Ranks = "other", 4
	testenv.WantError(t, (<-meet(otherJob, 2)).err, "another job")
	testenv.WantError(t, (<-meet(otherSize, 3)).err, "another number of ranks")
	testenv.WantError(t, (<-meet(p, 0)).err, "MASTER_PORT free")
	for _, said := range []string{"", "weftmeet", "GET / HTTP/1.1\r\n" + strings.Repeat("x", 4096)} {
		stray, err := net.Dial("tcp", p.Address)
		testenv.Must(t, err)
		defer stray.Close()
		_, _ = stray.Write([]byte(said)) // It may have been turned away already.
	}
	var refused outcome
	twin := meet(p, 1)
	select { // Either of the two may have been first.
	case refused = <-twin:
	case refused = <-early:
		early = twin
	}
	testenv.WantError(t, refused.err, "another process has this rank")

	start, last := time.Now(), meet(p, 2)
	all := []outcome{<-host, <-early, <-last}
	for rank, o := range all {
		if o.err != nil || o.id != "from 0" || o.together.Err() != nil || time.Since(start) > patience {
			t.Fatalf("rank %d got %+v after %v", rank, o, time.Since(start))
		}
	}
	all[2].leave()
	for rank, want := range []string{"rank 2 has ended", "rank 0 has ended, or has seen another end"} {
		<-all[rank].together.Done()
		testenv.WantError(t, context.Cause(all[rank].together), want)
	}
}

func TestNobodyWaitsForEver(t *testing.T) {
	p := newPlace(t, 4, 500*time.Millisecond)
	testenv.WantError(t, (<-meet(p, 1)).err, "rank 0 did not answer within 500ms", "refused")
	patient := p
	patient.Timeout = time.Minute
	guest := meet(patient, 2)
	testenv.WantError(t, (<-meet(p, 0)).err, "ranks [1 3] did not reach 127.0.0.1")
	testenv.WantError(t, (<-guest).err, "not all ranks came in time")

	p.Address = listen(t).Addr().String() // It never answers.
	testenv.WantError(t, (<-meet(p, 1)).err, "rank 0 did not answer")

	stranger := listen(t)
	patient.Address = stranger.Addr().String()
	guest = meet(patient, 1)
	conn, err := stranger.Accept()
	testenv.Must(t, err)
	defer conn.Close()
	fmt.Fprint(conn, "SSH-2.0-server\r\n")
	testenv.WantError(t, (<-guest).err, "another program listens there")
}
