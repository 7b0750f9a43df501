package amdgpu

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/sdk/sysfs"
)

// ReadRAS adds up the error counts of the card's blocks, and returns those that
// have any, as "umc ue 1".
func (c *Card) ReadRAS() (blocks []string) {
	if !c.readable() {
		return nil
	}
	dir := c.dir.Sub("ras")
	names, err := dir.Names()
	if c.failed(err) {
		return nil
	}
	var ecc core.ECCReading
	found, partial := false, false
	for _, name := range names {
		block, ok := strings.CutSuffix(name, "_err_count")
		if !ok {
			continue
		}
		found = true
		counts, err := readCounts(dir, name)
		if err != nil {
			c.Problems, partial = append(c.Problems, err.Error()), true
			continue
		}
		for _, kind := range []struct {
			key   string
			total **uint64
		}{{"ue", &ecc.Uncorrectable}, {"de", &ecc.Deferred}, {"ce", &ecc.Correctable}} {
			n, ok := counts[kind.key]
			if ok && *kind.total == nil {
				*kind.total = new(uint64)
			}
			if n > 0 {
				**kind.total += n
				blocks = append(blocks, fmt.Sprint(block, " ", kind.key, " ", n))
			}
		}
	}
	if !found {
		c.lacks("ecc")
		return nil
	}
	// With a block unread, errors found still count, but a zero proves nothing.
	for _, total := range []**uint64{&ecc.Uncorrectable, &ecc.Deferred, &ecc.Correctable} {
		if partial && *total != nil && **total == 0 {
			*total = nil
		}
	}
	c.Reading.ECC = &ecc
	return blocks
}

// readCounts reads lines of "ue: 0". During a reset the file holds a sentence instead.
func readCounts(dir sysfs.Dir, name string) (map[string]uint64, error) {
	fields, err := dir.Fields(name)
	if err != nil {
		return nil, err
	}
	counts := map[string]uint64{}
	for _, key := range []string{"ue", "ce", "de"} {
		if fields[key] == "" && key == "de" {
			continue
		}
		if counts[key], err = strconv.ParseUint(fields[key], 10, 60); err != nil {
			return nil, fmt.Errorf("%s gives no count now", dir.Path(name))
		}
	}
	return counts, nil
}

// ReadBadPages reads lines of "page : size : state".
func (c *Card) ReadBadPages() {
	const file = "ras/gpu_vram_bad_pages"
	if !c.readable() {
		return
	}
	text, err := c.dir.Text(file)
	if sysfs.Absent(err) {
		c.lacks("retired_memory")
	}
	if c.failed(err) {
		return
	}
	pages := core.RetiredMemory{Unit: "page"}
	for line := range strings.Lines(text) {
		switch state := strings.TrimSpace(line[strings.LastIndex(line, ":")+1:]); state {
		case "R":
			pages.Count++
		case "P":
			pages.Pending = true
		case "F":
			pages.Failed = true
		default:
			c.Problems = append(c.Problems, fmt.Sprintf("%s: %.40q is no page's state", c.dir.Path(file), state))
			return
		}
	}
	c.Reading.Retired = &pages
}
