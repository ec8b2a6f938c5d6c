package train

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"time"
)

// Field numbers, from TensorFlow's event.proto and summary.proto.
const (
	eventWallTime    = 1
	eventStep        = 2
	eventFileVersion = 3
	eventSummary     = 5
	eventSessionLog  = 7
	sessionStatus    = 1
	summaryValue     = 1
	valueTag         = 1
	valueSimple      = 2

	statusStart = 1
)

// A message is an encoded protocol buffer.
type message []byte

func (m message) varint(field byte, v uint64) message {
	return binary.AppendUvarint(append(m, field<<3), v)
}

func (m message) double(field byte, v float64) message {
	return binary.LittleEndian.AppendUint64(append(m, field<<3|1), math.Float64bits(v))
}

func (m message) bytes(field byte, v []byte) message {
	return append(binary.AppendUvarint(append(m, field<<3|2), uint64(len(v))), v...)
}

func (m message) float(field byte, v float32) message {
	return binary.LittleEndian.AppendUint32(append(m, field<<3|5), math.Float32bits(v))
}

// An EventWriter writes a file for TensorBoard. Each event is written at once, so a kill loses none.
type EventWriter struct{ file *os.File }

// NewEventWriter starts a new event file in dir, which it makes if need be.
func NewEventWriter(dir string) (*EventWriter, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	// TensorBoard reads a folder's files in the order of their names.
	now := time.Now()
	name := fmt.Sprintf("events.out.tfevents.%d.%09d.%d", now.Unix(), now.Nanosecond(), os.Getpid())
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	w := &EventWriter{file}
	if err := w.write(0, eventFileVersion, []byte("brain.Event:2")); err != nil {
		file.Close()
		return nil, err
	}
	return w, nil
}

// Scalar records the value that a tag has at a step.
func (w *EventWriter) Scalar(tag string, step int, value float64) error {
	return w.summarise(step, tagged(tag).float(valueSimple, float32(value)))
}

// Restart tells TensorBoard to forget what earlier files say of step and later steps.
func (w *EventWriter) Restart(step int) error {
	return w.write(step, eventSessionLog, message{}.varint(sessionStatus, statusStart))
}

// Close closes the file.
func (w *EventWriter) Close() error { return w.file.Close() }

// write appends an Event as a record: its length in 8 bytes and its bytes, each with a checksum.
func (w *EventWriter) write(step int, field byte, content []byte) error {
	seconds := float64(time.Now().UnixMicro()) / 1e6
	event := message{}.double(eventWallTime, seconds).varint(eventStep, uint64(step)).bytes(field, content)
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(event)))
	_, err := w.file.Write(append(checksummed(length), checksummed(event)...))
	return err
}

// checksummed appends TensorFlow's masked CRC-32C of data.
func checksummed(data []byte) []byte {
	return binary.LittleEndian.AppendUint32(data, bits.RotateLeft32(crc32.Checksum(data, castagnoli), -15)+0xa282ead8)
}
