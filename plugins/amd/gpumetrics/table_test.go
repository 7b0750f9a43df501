package gpumetrics

import (
	"encoding/binary"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuagent/gpuagent/sdk/plugintest"
	"github.com/gpuagent/gpuagent/sdk/proptest"
)

// ourName maps the two fields that changed name between versions.
var ourName = strings.NewReplacer("curr_socket_power", "current_socket_power", "vram_max_bandwidth", "mem_max_bandwidth").Replace

func blank(v Version, size int) []byte {
	data := make([]byte, size)
	binary.LittleEndian.PutUint16(data, uint16(size))
	data[2], data[3] = v.Format, v.Content
	return data
}

func TestEveryFieldOfEveryVersionLiesWhereTheKernelPutsIt(t *testing.T) {
	for _, row := range plugintest.TSV(t, plugintest.Shared(t, "data/amd/gpu_metrics/layouts.tsv")) {
		number := func(column string) int { n, _ := strconv.Atoi(row[column]); return n }
		table, err := Decode(blank(Version{row["version"][0] - '0', row["version"][2] - '0'}, number("table_size")))
		if err != nil {
			t.Fatal(err)
		}
		name, want := ourName(row["field"]), field{offset: number("offset"), width: number("element_size"), count: number("count")}
		if name == "xcp_stats" {
			name, want = "xcp_stats[7].gfx_busy_inst", field{offset: want.offset + 7*want.width, width: 4, count: 8}
		}
		if got := table.fields[name]; got != want && !strings.HasPrefix(name, "padding") {
			t.Errorf("%s %s: %+v, want %+v", row["version"], name, got, want)
		}
	}
}

func TestRawValues(t *testing.T) {
	for _, row := range plugintest.TSV(t, plugintest.Shared(t, "data/amd/gpu_metrics/expected.tsv")) {
		data, err := os.ReadFile(plugintest.Shared(t, "data/amd/gpu_metrics", row["file"]))
		if err != nil {
			t.Fatal(err)
		}
		table, err := Decode(data)
		if err != nil {
			t.Fatal(err)
		}
		got := strings.ReplaceAll(strings.Trim(fmt.Sprint(table.Raw(ourName(row["field"]))), "[]"), " ", ",")
		if row["field"] == "version" {
			got = table.Version.String()
		}
		if got != row["raw_values"] {
			t.Errorf("%s %s: %s, want %s", row["file"], row["field"], got, row["raw_values"])
		}
	}
}

func attributes(count int, body []byte) []byte {
	data := blank(Version{1, 9}, 8+len(body))
	binary.LittleEndian.PutUint32(data[4:], uint32(count))
	copy(data[8:], body)
	return data
}

func attribute(body []byte, id, kind uint64, value int64) []byte {
	body = binary.LittleEndian.AppendUint64(body, 1|id<<10|kind<<20)
	return append(body, binary.LittleEndian.AppendUint64(nil, uint64(value))[:1<<(kind/2%4)]...)
}

func TestSelfDescribingTables(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		kind, value := rapid.Uint64Range(0, 7).Draw(t, "type"), rapid.Int64Range(-100, 100).Draw(t, "value")
		if kind%2 == 0 {
			value = max(value, -1)
		}
		body := attribute(nil, 900, rapid.Uint64Range(0, 7).Draw(t, "type of an unknown attribute"), 7)
		table, err := Decode(attributes(2, attribute(body, 0, kind, value)))
		if err != nil {
			t.Fatal(err)
		}
		got := table.Value("temperature_mem", "temperature_hotspot")
		if allOnes := value == -1; allOnes != (got == nil) || got != nil && *got != float64(value) {
			t.Fatalf("got %v", got)
		}
	})
}

func TestRefusals(t *testing.T) {
	for want, data := range map[string][]byte{
		"too few for a header":    {1},
		"version 1.10 is unknown": blank(Version{1, 10}, 4000),
		"version 4.0 is unknown":  blank(Version{4, 0}, 264),
		"100 bytes of 120":        blank(Version{1, 3}, 120)[:100],
		"1.3 has 112 bytes":       blank(Version{1, 3}, 112),
		"1.6 has 2208 bytes":      blank(Version{1, 6}, 2208),
		"attribute count":         blank(Version{1, 9}, 4),
		"attribute 1 lies past":   attributes(1<<31-1, attribute(nil, 0, 2, 1)),
		"attribute 0 lies past":   attributes(1, attribute(nil, 0, 6, 1)[:12]),
		"unknown type 9":          attributes(1, attribute(nil, 0, 9, 1)),
	} {
		if _, err := Decode(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(blank(Version{1, 3}, 120))
	f.Add(attributes(1, attribute(nil, 3, 3, -5)))
	f.Fuzz(func(t *testing.T, data []byte) {
		table, err := Decode(data)
		if err != nil {
			return
		}
		for name, where := range table.fields {
			if where.end() > len(data) || len(table.Values(name)) != where.count {
				t.Fatalf("%s lies at %+v in %d bytes", name, where, len(data))
			}
		}
	})
}
