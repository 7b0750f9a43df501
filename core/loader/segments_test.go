package loader

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/tetratelabs/wazero"
	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/sdk/proptest"
)

// withData returns a module that has one page of memory and this data section.
func withData(section []byte) []byte {
	return slices.Concat(binary.AppendUvarint([]byte("\x00asm\x01\x00\x00\x00\x05\x03\x01\x00\x01\x0b"), uint64(len(section))), section)
}

// memoryOf returns a module's initial memory, or nil if wazero refuses the module.
func memoryOf(code []byte) []byte {
	ctx := context.Background()
	runtime := wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfigInterpreter())
	defer runtime.Close(ctx)
	instance, err := runtime.Instantiate(ctx, code)
	if err != nil {
		return nil
	}
	memory, _ := instance.Memory().Read(0, instance.Memory().Size())
	return bytes.Clone(memory)
}

func TestJoinedSegmentsGiveTheSameMemory(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		count, negative := rapid.IntRange(2, 20).Draw(t, "count"), false
		section := []byte{byte(count)}
		for range count {
			address, data := rapid.IntRange(-1, 66000).Draw(t, "address"), rapid.SliceOfN(rapid.Byte(), 1, 9).Draw(t, "data")
			negative = negative || address < 0
			section = append(section, 0, 0x41, byte(address)|0x80, byte(address>>7)|0x80, byte(address>>14)&0x7f, 0x0b, byte(len(data)))
			section = append(section, data...)
		}
		code := withData(section)
		joined := joinSegments(code)
		if !bytes.Equal(memoryOf(code), memoryOf(joined)) || bytes.Equal(code, joined) != negative {
			t.Fatalf("%x became %.200x", code, joined)
		}
	})
}

func FuzzJoinSegments(f *testing.F) {
	f.Add([]byte("\x02\x00\x41\x01\x0b\x01a\x00\x41\x80\x01\x0b\x02bc"))
	f.Add([]byte("\x01\x00\x41\x7f\x0b\x01a"))
	f.Fuzz(func(t *testing.T, section []byte) {
		joinSegments(section)
		code := withData(section)
		if joined := joinSegments(code); !bytes.Equal(code, joined) && !bytes.Equal(memoryOf(code), memoryOf(joined)) {
			t.Errorf("%x became %.200x", code, joined)
		}
	})
}
