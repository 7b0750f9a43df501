package pairing

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/sdk/pci"
)

// maxRows is sixteen times what nvidia_fs can write.
const maxRows = 1 << 16

// Table is nvidia_fs's peer_distance file.
type Table struct {
	// Links is by GPU and peer.
	Links map[[2]string]Link
	// GPUs, Drives and NICs hold PCI addresses, in order.
	GPUs, Drives, NICs []string
}

// ParseTable finds the columns by name, as their number and order have changed
// between releases. An error starts with the line.
func ParseTable(text string) (*Table, error) {
	t := &Table{Links: map[[2]string]Link{}}
	var header []string
	for i, line := range strings.Split(strings.ToLower(strings.TrimPrefix(text, "\ufeff")), "\n") {
		cells := strings.Fields(line)
		var err error
		switch {
		case len(cells) == 0:
		case i > maxRows:
			err = fmt.Errorf("more than the limit of %d rows", maxRows)
		case header == nil:
			header = cells
			for _, name := range []string{"gpu", "peer", "peerrank", "p2pdist", "class"} {
				if !slices.Contains(header, name) {
					err = fmt.Errorf("the header has no column %s", name)
				}
			}
		case len(cells) != len(header):
			err = fmt.Errorf("the row has %d cells and the header has %d", len(cells), len(header))
		default:
			err = t.add(func(name string) string { return cells[slices.Index(header, name)] })
		}
		if err != nil {
			return nil, fmt.Errorf("%d: %w", i+1, err)
		}
	}
	for _, addresses := range []*[]string{&t.GPUs, &t.Drives, &t.NICs} {
		slices.SortFunc(*addresses, pci.Compare)
		*addresses = slices.Compact(*addresses)
	}
	return t, nil
}

func (t *Table) add(cell func(name string) string) (err error) {
	var pair [2]string
	for i, name := range []string{"gpu", "peer"} {
		if pair[i], err = pci.ParseAddress(cell(name)); err != nil {
			return err
		}
	}
	var numbers [2]uint64
	for i, name := range []string{"p2pdist", "peerrank"} {
		if numbers[i], err = strconv.ParseUint(strings.TrimPrefix(cell(name), "0x"), 16, 32); err != nil {
			return fmt.Errorf("%s is %.20q, not a hexadecimal number", name, cell(name))
		}
	}
	// The upper half of peerrank repeats the distance.
	t.Links[pair], t.GPUs = Link{int(numbers[0]), int(numbers[1] & 0xffff)}, append(t.GPUs, pair[0])
	switch cell("class") {
	case "nvme":
		t.Drives = append(t.Drives, pair[1])
	case "network":
		t.NICs = append(t.NICs, pair[1])
	}
	return nil
}
