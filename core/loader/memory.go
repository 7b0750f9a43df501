package loader

import (
	"context"

	"github.com/tetratelabs/wazero/experimental"
	"golang.org/x/sys/unix"
)

// withMemory maps all the memory that one instance may use, of which it pays only for what it
// touches. wazero's own is copied each time it grows, and then waits for the garbage collector.
func withMemory(ctx context.Context, mib int) (_ context.Context, free func()) {
	space, err := unix.Mmap(-1, 0, mib<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return ctx, func() {} // under a limit on address space, wazero's will do
	}
	return experimental.WithMemoryAllocator(ctx, mapping(space)), func() { _ = unix.Munmap(space) }
}

// mapping is the allocator of one memory, and that memory.
type mapping []byte

func (m mapping) Allocate(_, _ uint64) experimental.LinearMemory { return m }

func (m mapping) Reallocate(size uint64) []byte {
	if size > uint64(len(m)) {
		return nil
	}
	return m[:size:size]
}

// Free does nothing, since wazero may call it while the instance still runs, or never.
func (mapping) Free() {}
