package core

// ReadRequest is the input of [Vendor.Read].
type ReadRequest struct {
	Settings Settings `json:"settings,omitempty"`
}

// Readings is a vendor's answer to [Vendor.Read].
type Readings struct {
	GPUs []Reading `json:"gpus"`
	// Warnings say what could not be read, and why.
	Warnings []string `json:"warnings,omitempty"`
}

// Reading is one GPU's state now. What could not be read is nil, never zero.
// Sensors of a whole card are reported once, on its first partition. Where two
// plugins read one GPU, the later fills only the fields that the earlier left out.
type Reading struct {
	PCI       string `json:"pci"`
	Partition int    `json:"partition"`

	BusyPercent      *float64 `json:"busy_percent,omitempty"`
	MemoryUsedBytes  *uint64  `json:"memory_used_bytes,omitempty"`
	MemoryTotalBytes *uint64  `json:"memory_total_bytes,omitempty"`
	// TemperatureCelsius is keyed by sensor: edge, junction, memory.
	TemperatureCelsius map[string]float64 `json:"temperature_celsius,omitempty"`
	PowerWatts         *float64           `json:"power_watts,omitempty"`
	EnergyJoules       *float64           `json:"energy_joules,omitempty"`
	Processes          []Process          `json:"processes,omitempty"`
}

// Process is a user of a GPU.
type Process struct {
	PID         int     `json:"pid"`
	Name        string  `json:"name,omitempty"`
	MemoryBytes *uint64 `json:"memory_bytes,omitempty"`
}
