package pci

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrShortConfig means that too little of a configuration space was read to
// tell. Without root, the kernel gives only its first 64 bytes.
var ErrShortConfig = errors.New("the extended configuration space is out of reach")

// ACS is a device's Access Control Services capability. The zero value means
// that it has none.
type ACS struct {
	// Offset is where the capability starts in the configuration space.
	Offset              int
	Capability, Control uint16
	// ControlAt is the control word's place in the capability: 6, as a rule.
	ControlAt int
}

// Redirects reports whether peer-to-peer traffic is sent up to the root complex.
func (a ACS) Redirects() bool {
	const requestRedirect, completionRedirect, egressControl = 0x04, 0x08, 0x20
	return a.Control&(requestRedirect|completionRedirect|egressControl) != 0
}

const (
	extendedStart = 0x100
	extendedSize  = 0x1000
)

// ParseACS finds the capability in the content of a device's config file.
func ParseACS(config []byte) (ACS, error) {
	short := fmt.Errorf("%w: only %d bytes could be read", ErrShortConfig, len(config))
	if len(config) < extendedStart {
		return ACS{}, short
	}
	if binary.LittleEndian.Uint16(config) == 0xffff {
		return ACS{}, errors.New("the device does not answer")
	}
	// Some conventional devices mirror their header where the extended space would be.
	if !isExpress(config) {
		return ACS{}, nil
	}
	if len(config) < extendedSize {
		return ACS{}, short
	}
	const acsID, acsSize = 0x000d, 10
	// Links may point backwards, so only a count ends a loop.
	for at, left := extendedStart, extendedSize/4; at >= extendedStart && left > 0; left-- {
		header := binary.LittleEndian.Uint32(config[at:])
		if header == 0xffffffff {
			break
		}
		if uint16(header) == acsID && at+acsSize <= extendedSize {
			acs := ACS{Offset: at, Capability: binary.LittleEndian.Uint16(config[at+4:]), ControlAt: controlAt(config)}
			acs.Control = binary.LittleEndian.Uint16(config[at+acs.ControlAt:])
			return acs, nil
		}
		at = int(header>>20) &^ 3
	}
	return ACS{}, nil
}

func isExpress(config []byte) bool {
	const status, hasList, listStart, headerSize, expressID = 0x06, 0x10, 0x34, 0x40, 0x10
	if config[status]&hasList == 0 {
		return false
	}
	for at, left := int(config[listStart])&^3, extendedStart/4; at >= headerSize && left > 0; left-- {
		if config[at] == expressID {
			return true
		}
		at = int(config[at+1]) &^ 3
	}
	return false
}

// controlAt allows for the Intel PCH root ports that made both words 32 bits
// wide. The list is that of the kernel's drivers/pci/quirks.c.
func controlAt(config []byte) int {
	const intel = 0x8086
	if id := binary.LittleEndian.Uint16(config[2:]); binary.LittleEndian.Uint16(config) == intel {
		for _, ids := range [...][2]uint16{
			{0xa110, 0xa11f}, {0xa167, 0xa16a}, {0xa290, 0xa29f}, {0xa2e7, 0xa2ee}, {0x9d10, 0x9d1b},
		} {
			if ids[0] <= id && id <= ids[1] {
				return 8
			}
		}
	}
	return 6
}
