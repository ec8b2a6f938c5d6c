package cuda

import (
	"errors"
	"slices"

	"github.com/weft-ml/weft/backend/cuda/internal/cu"
)

// Copies go through pinned memory, since the driver must not be left holding Go's.

const (
	pageBytes     = 4 << 20
	uploadPages   = 8 // so the host gets at most 32 MiB of writes ahead of the device
	downloadPages = 4 // reads that can wait side by side

	// maxSmallWrite bounds the writes that are held back to travel with the next graph.
	maxSmallWrite = 2048
)

// A page is pinned memory and the event that follows its last copy. It is filled on first need.
type page struct {
	memory cu.Pinned
	copied cu.Event
}

// ready needs the device's lock.
func (p *page) ready(d *device) (err error) {
	if p.memory == nil {
		if p.memory, err = d.driver.AllocPinned(pageBytes); err != nil {
			return err
		}
		d.pinned = append(d.pinned, p.memory)
	}
	return d.needEvent(&p.copied, false)
}

// A smallWrite is one that is held back, since a graph may be able to make it itself.
type smallWrite struct {
	address cu.Address
	data    []byte
}

// uploads is a ring of pages. The device's lock guards it.
type uploads struct {
	pages   [uploadPages]page
	current int
	used    int         // bytes of the current page
	pending smallWrite  // the last write, if it was small: all that is queued must flush it first
	short   []shortCopy // from the current page, before that one, and likewise held back
}

func (u *uploads) write(d *device, dst cu.Address, src []byte) error {
	if err := u.sendPending(d); err != nil {
		return err
	}
	if len(src) > maxSmallWrite {
		return u.send(d, dst, src)
	}
	u.pending = smallWrite{dst, append(u.pending.data, src...)}
	return nil
}

// flush queues all that is held back.
func (u *uploads) flush(d *device) error {
	if err := u.sendPending(d); err != nil {
		return err
	}
	return u.flushShort(d)
}

// flushShort queues the short copies.
func (u *uploads) flushShort(d *device) error {
	copies := u.short
	if u.short = nil; len(copies) == 0 {
		return nil
	}
	return d.backlog.follow(d, func() error { return d.copier.launch(d, copies...) })
}

// sendPending makes the pending write a copy like any other.
func (u *uploads) sendPending(d *device) error {
	if err := u.send(d, u.pending.address, u.pending.data); err != nil {
		return err
	}
	u.clear()
	return nil
}

func (u *uploads) clear() { u.pending = smallWrite{data: u.pending.data[:0]} }

// forget drops the writes that are held back for memory that is being freed.
func (u *uploads) forget(start cu.Address, size int) {
	u.short = slices.DeleteFunc(u.short, shortCopy{to: start, bytes: size}.overlaps)
	if u.pending.address-start < cu.Address(size) {
		u.clear()
	}
}

func (u *uploads) send(d *device, dst cu.Address, src []byte) error {
	for len(src) > 0 {
		if u.used+min(len(src), pageBytes) > pageBytes {
			if err := u.turn(d); err != nil {
				return err
			}
		}
		p := &u.pages[u.current]
		if err := p.ready(d); err != nil {
			return err
		}
		n := copy(p.memory[u.used:], src)
		if err := u.upload(d, dst, p.memory[u.used:u.used+n]); err != nil {
			return err
		}
		u.used += roundUp(n, 64)
		dst, src = dst+cu.Address(n), src[n:]
	}
	return nil
}

// upload queues a copy from the current page, or holds it back if it is short.
func (u *uploads) upload(d *device, to cu.Address, from cu.Pinned) error {
	s := shortCopy{to, onDevice(from), len(from)}
	if len(u.short) == maxShortCopies || slices.ContainsFunc(u.short, s.overlaps) {
		if err := u.flushShort(d); err != nil {
			return err
		}
	}
	if d.copier.takes(s) {
		u.short = append(u.short, s)
		return nil
	}
	return d.backlog.follow(d, func() error { return d.driver.Upload(d.stream, to, from) })
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// turn moves on to the next page, once the device has copied what that held.
func (u *uploads) turn(d *device) error {
	if err := errors.Join(u.flushShort(d), d.backlog.wait()); err != nil {
		return err
	}
	if err := d.driver.Record(u.pages[u.current].copied, d.stream); err != nil {
		return err
	}
	next := (u.current + 1) % len(u.pages)
	if copied := u.pages[next].copied; copied != 0 {
		if err := d.driver.Wait(copied); err != nil {
			return err
		}
	}
	u.current, u.used = next, 0
	return nil
}

// downloads lends pages to readers, who wait for them without the device's lock.
type downloads chan *page

// read fills dst from the address that locate returns under the device's lock.
func (idle downloads) read(d *device, dst []byte, locate func() (cu.Address, error)) error {
	p := <-idle
	defer func() { idle <- p }()
	collect := func() error {
		if err := d.driver.Wait(p.copied); err != nil {
			return err
		}
		dst = dst[copy(dst, p.memory):]
		return nil
	}
	// The lock is held until the last piece is queued, so that no write comes between two.
	err := d.locked(func() error {
		src, err := locate()
		if err == nil {
			err = errors.Join(p.ready(d), d.uploads.flush(d))
		}
		for ; err == nil; src += pageBytes {
			switch s := (shortCopy{onDevice(p.memory), src, min(len(dst), pageBytes)}); {
			case s.bytes == 0:
			case d.copier.takes(s):
				err = d.copier.launch(d, s)
			default:
				err = d.driver.Download(d.stream, p.memory[:s.bytes], src)
			}
			if err = errors.Join(err, d.driver.Record(p.copied, d.stream)); err != nil || len(dst) <= pageBytes {
				break
			}
			err = collect()
		}
		return err
	})
	if err != nil {
		return err
	}
	return collect()
}
