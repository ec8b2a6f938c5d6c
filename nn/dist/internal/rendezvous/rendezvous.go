// Package rendezvous lets processes that know only rank 0's address share one name, and learn when
// any of them ends. It moves no other data, and imports only the standard library.
//
// Each rank connects and sends a greeting: [magic], a digest of its job's name, its rank and the number
// of ranks. Once all have come, rank 0 answers each with the magic, a byte that is 0, and the name; or
// at any time with a byte that says why not. The connection then stays open, and silent.
package rendezvous

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// A Place says where the ranks meet.
type Place struct {
	Address     string // host:port of rank 0, which listens on that address only
	Job         string // the same for all ranks, so that two jobs do not mix
	Rank, Ranks int
	Timeout     time.Duration
}

var magic = [8]byte{'w', 'e', 'f', 't', 'm', 'e', 'e', 't'}

type greeting struct {
	Magic       [8]byte
	Job         [sha256.Size]byte
	Rank, Ranks uint32
}

func (p Place) greeting() greeting {
	return greeting{magic, sha256.Sum256([]byte(p.Job)), uint32(p.Rank), uint32(p.Ranks)}
}

// An answer is followed by the name if its verdict is welcome.
type answer struct {
	Magic   [8]byte
	Verdict verdict
}

type verdict uint8

const (
	welcome verdict = iota
	otherJob
	otherSize
	rankTaken
	incomplete
)

var reasons = map[verdict]string{
	otherJob:  "it belongs to another job: choose another MASTER_PORT",
	otherSize: "it expects another number of ranks",
	rankTaken: "another process has this rank",
}

func (v verdict) Error() string { return cmp.Or(reasons[v], "not all ranks came in time") }

// Meet fills id, on every rank, with what rank 0 has in it. The context ends once any rank has died or
// called leave.
func (p Place) Meet(id []byte) (together context.Context, leave func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), p.Timeout)
	defer cancel()
	meet := p.visit
	if p.Rank == 0 {
		meet = p.host
	}
	peers, err := meet(ctx, id)
	if err != nil {
		return nil, nil, fmt.Errorf("meeting at %s: %w", p.Address, err)
	}

	together, end := context.WithCancelCause(context.Background())
	for rank, conn := range peers {
		context.AfterFunc(together, func() { conn.Close() }) // Rank 0 thus passes the news on.
		go func() {
			_, _ = conn.Read(make([]byte, 1))
			if rank == 0 && p.Ranks > 2 {
				end(errors.New("rank 0 has ended, or has seen another end"))
			} else {
				end(fmt.Errorf("rank %d has ended", rank))
			}
		}()
	}
	return together, func() { end(nil) }, nil
}

// visit returns the connection to rank 0, which may start later than this one.
func (p Place) visit(ctx context.Context, id []byte) (map[int]net.Conn, error) {
	var last error
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", p.Address)
		if err == nil {
			if err = p.greet(ctx, conn, id); err == nil {
				return map[int]net.Conn{0: conn}, nil
			}
			conn.Close()
		}
		if _, refused := errors.AsType[verdict](err); refused || errors.Is(err, errStranger) {
			return nil, err
		}
		if ctx.Err() == nil || last == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("rank 0 did not answer within %v: %w", p.Timeout, last)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

var errStranger = errors.New("another program listens there: choose another MASTER_PORT")

func (p Place) greet(ctx context.Context, conn net.Conn, id []byte) error {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	if err := binary.Write(conn, binary.LittleEndian, p.greeting()); err != nil {
		return err
	}
	var a answer
	switch err := binary.Read(conn, binary.LittleEndian, &a); {
	case err != nil:
		return err
	case a.Magic != magic:
		return errStranger
	case a.Verdict != welcome:
		return a.Verdict
	}
	_, err := io.ReadFull(conn, id)
	return err
}
