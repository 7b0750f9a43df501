package gpuspec

import (
	"strings"
	"testing"
)

func TestXCDsByPartition(t *testing.T) {
	for query, want := range map[string]int{
		"MI300X SPX": 8, "mi300x_a1 dpx": 4, "MI300X QPX": 2, "MI300X CPX": 1, "MI300A SPX": 6, "MI300A TPX": 2, "MI300A CPX": 1,
		"MI308X DPX": 2, "MI325X SPX": 8, "MI355X QPX": 2, "MI350P SPX": 4, "MI250X NA": 1,
		"MI300A DPX": 0, "MI300X NA": 0, "MI308X QPX": 0,
	} {
		name, partition, _ := strings.Cut(query, " ")
		model, err := ByName(name)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := model.XCDsIn(partition); got != want || (err != nil) != (want == 0) {
			t.Errorf("%s = %d, %v; want %d", query, got, err, want)
		}
	}
}
