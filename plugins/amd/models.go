package amd

// model is what AMD publishes about a card. KFD's own figures always win; these
// serve hwloc's XML, which lacks them, and give a name where sysfs has none.
type model struct {
	name, arch string
	// computeUnits and dies are those of the unpartitioned card, 0 if they vary.
	computeUnits, dies int
}

const deviceMI250X = 0x7408

func modelOf(deviceID uint16) model {
	switch deviceID {
	case 0x66a0, 0x66a1:
		return model{"AMD Instinct MI50/MI60", "gfx906", 0, 1}
	case 0x738c, 0x738e:
		return model{"AMD Instinct MI100", "gfx908", 120, 1}
	case deviceMI250X:
		return model{"AMD Instinct MI250X", "gfx90a", 110, 1}
	case 0x740c:
		return model{"AMD Instinct MI250X/MI250", "gfx90a", 0, 1}
	case 0x740f:
		return model{"AMD Instinct MI210", "gfx90a", 104, 1}
	case 0x74a0:
		return model{"AMD Instinct MI300A", "gfx942", 228, 6}
	case 0x74a1:
		return model{"AMD Instinct MI300X", "gfx942", 304, 8}
	case 0x74a2:
		return model{"AMD Instinct MI308X", "gfx942", 80, 4}
	case 0x74a5:
		return model{"AMD Instinct MI325X", "gfx942", 304, 8}
	case 0x75a0:
		return model{"AMD Instinct MI350X", "gfx950", 256, 8}
	}
	return model{}
}
