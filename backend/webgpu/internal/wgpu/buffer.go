package wgpu

import (
	"unsafe"
)

// A Buffer is memory of a device. Offsets and sizes in it are multiples of 4.
type Buffer uintptr

// A Usage is what a buffer is for.
type Usage uint64

// The usages. Each can be written to.
const (
	Storage  Usage = usageCopyDst | usageStorage | usageCopySrc
	Uniform  Usage = usageCopyDst | usageUniform
	Readback Usage = usageCopyDst | usageMapRead
)

// NewBuffer returns a buffer of zeros.
func (d *Device) NewBuffer(usage Usage, size int) (Buffer, error) {
	b, err := d.made(callWith(d.lib.DeviceCreateBuffer, d.handle, &bufferDescriptor{usage: uint64(usage), size: uint64(size)}), d.lib.BufferRelease)
	return Buffer(b), err
}

// FreeBuffer frees b once the submitted work is done with it. No commands that use it may be
// submitted afterwards.
func (d *Device) FreeBuffer(b Buffer) {
	d.lib.BufferDestroy.call(uintptr(b))
	d.ReleaseBuffer(b)
}

// ReleaseBuffer frees b once no group or command refers to it.
func (d *Device) ReleaseBuffer(b Buffer) { d.lib.BufferRelease.call(uintptr(b)) }

// Write copies src, which is not empty, and has it written to b at the start of the next submission.
func (d *Device) Write(b Buffer, offset int, src []byte) error {
	d.lib.QueueWriteBuffer.call(d.queue, uintptr(b), uintptr(offset), uintptr(unsafe.Pointer(&src[0])), uintptr(len(src)))
	return d.check()
}

// Map asks for the first size bytes of a Readback buffer, once the submitted work is done. One buffer is mapped at a time.
func (d *Device) Map(b Buffer, size int) error {
	d.lib.BufferMapAsync(b, mapModeRead, 0, size, d.callback(callbacks().mapped))
	return d.check()
}

// TryRead shows use the bytes that Map asked for, if they have come, and reports whether they have. It does not wait,
// as the library takes no submission while it does.
func (d *Device) TryRead(b Buffer, size int, use func([]byte)) (done bool, err error) {
	d.lib.DevicePoll.call(d.handle, 0, 0)
	notify(d.id, func(d *Device) { done, d.mapped = d.mapped, false })
	if err := d.check(); err != nil || !done {
		return false, err
	}
	use(bytesAt(d.lib.BufferGetConstMappedRange.call(uintptr(b), 0, uintptr(size)), size))
	d.lib.BufferUnmap.call(uintptr(b))
	return true, d.check()
}
